# cython: language_level=3, boundscheck=False, cdivision=True, auto_pickle=False
"""One walk, on several threads and without the GIL, for any number of patterns."""

from cpython.bytearray cimport PyByteArray_AsString
from cpython.exc cimport PyErr_CheckSignals
from libc.errno cimport (
    EINTR, ELOOP, EMFILE, ENAMETOOLONG, ENFILE, ENOENT, ENOMEM, ENOSYS, ENOTDIR, errno,
)
from libc.limits cimport LONG_MAX
from libc.stdint cimport UINT64_MAX, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport bsearch, free, malloc
from libc.string cimport memcmp, memcpy, memset, strcmp, strcpy, strlen
from posix.signal cimport SIG_SETMASK, sigfillset, sigset_t
from posix.stat cimport struct_stat
from posix.unistd cimport close

import os

include "_glob_system.pxi"
include "_glob_match.pxi"
include "_glob_walk.pxi"

cdef extern from "Python.h":
    str PyUnicode_DecodeFSDefault(const char *path)

# In entries listed.
cdef enum:
    EFFORT_BEFORE_THREADS = 2000
    EFFORT_BETWEEN_SIGNAL_CHECKS = 100000

cdef tuple KIND_NAMES = ("file", "folder", "link", "unreadable", "gone")


def scan(patterns, depth, skip, int limit, int threads):
    """Return (path, kind, index of the pattern) for each match, in no particular order.

    The walk stops early once it has more than `limit` of them. An OSError means that it could
    not be completed.
    """
    cdef _Scan state = _Scan()
    first_steps = state.load_patterns(patterns, PATH_BYTES if depth is None else depth)
    state.queue_bases(first_steps, {tuple(folder) for folder in skip})
    state.run(limit, max(threads, 1))
    return state.results()


cdef bytes join_path(names):
    return b"".join([b"/" + name for name in names])


cdef object scan_error(int error, const char *path):
    return OSError(error, os.strerror(error), PyUnicode_DecodeFSDefault(path) or "/")


cdef void summarize(Step *step) noexcept:
    """Fill in the masks that let step_matches turn a name away without matching it."""
    cdef const Part *part
    cdef const Text *spelling
    cdef uint64_t common, present
    cdef int index, choice, at
    for index in range(step.part_count):
        part = &step.parts[index]
        if part.star or part.negated or part.range_count:
            step.final_bytes = UINT64_MAX
            continue
        step.final_bytes = 0
        common = UINT64_MAX
        for choice in range(part.spelling_count):
            spelling = &part.spellings[choice]
            present = 0
            for at in range(spelling.length):
                present |= byte_bit(spelling.bytes[at])
            common &= present
            step.final_bytes |= byte_bit(spelling.bytes[spelling.length - 1])
        step.needed_bytes |= common


cdef class _Scan:
    """Owns the memory of one walk."""

    cdef Walk walk
    cdef int step_count
    cdef list kept  # the objects that the C structures point into
    cdef dict loaded_parts

    def __cinit__(self):
        pthread_mutex_init(&self.walk.lock, NULL)
        pthread_cond_init(&self.walk.changed, NULL)
        self.kept = []
        self.loaded_parts = {}

    def __dealloc__(self):
        cdef Folder *folder
        while self.walk.pending != NULL:
            folder = self.walk.pending
            self.walk.pending = folder.next
            release_folder(folder)
        free_findings(self.walk.findings)
        pthread_cond_destroy(&self.walk.changed)
        pthread_mutex_destroy(&self.walk.lock)

    cdef void *allocate(self, size_t count, size_t size) except NULL:
        block = bytearray(count * size)
        self.kept.append(block)
        return PyByteArray_AsString(block)

    cdef const char *keep(self, bytes text) except NULL:
        self.kept.append(text)
        return text

    cdef dict load_patterns(self, patterns, depth):
        """Build the table of steps, and return the states that start at each base."""
        cdef Step *step
        cdef int number = 0, index
        for _, alternatives in patterns:
            self.step_count += sum(map(len, alternatives))
        cdef Step *table = <Step *>self.allocate(self.step_count, sizeof(Step))
        self.walk.steps = table
        first_steps = {}
        for pattern, (base, alternatives) in enumerate(patterns):
            for steps in alternatives:
                if 0 < len(steps) <= depth:
                    first_steps.setdefault(tuple(base), []).append(number)
                for position, (any_depth, parts) in enumerate(steps, 1):
                    step = &table[number]
                    number += 1
                    step.pattern = pattern
                    step.any_depth = any_depth
                    step.last = position == len(steps)
                    # Each later step needs a level of its own.
                    step.deepest_level = len(base) + min(depth, PATH_BYTES) - len(steps) + position
                    step.part_count = len(parts)
                    step.parts = <Part *>self.allocate(step.part_count, sizeof(Part))
                    for index in range(step.part_count):
                        step.parts[index] = self.load_part(parts[index])[0]
                    summarize(step)
        return first_steps

    cdef Part *load_part(self, source) except NULL:
        # Brace alternatives repeat their parts, and a class can be large.
        if source in self.loaded_parts:
            return <Part *><size_t>self.loaded_parts[source]
        cdef Part *part = <Part *>self.allocate(1, sizeof(Part))
        cdef int index
        part.star, spellings, ranges, part.negated = source
        part.spelling_count = len(spellings)
        part.spellings = <Text *>self.allocate(part.spelling_count, sizeof(Text))
        for index in range(part.spelling_count):
            part.spellings[index].bytes = <const uint8_t *>self.keep(spellings[index])
            part.spellings[index].length = len(spellings[index])
        part.range_count = len(ranges)
        part.ranges = <Range *>self.allocate(part.range_count, sizeof(Range))
        for index in range(part.range_count):
            part.ranges[index].low, part.ranges[index].high = ranges[index]
        self.loaded_parts[source] = <size_t>part
        return part

    cdef queue_bases(self, dict first_steps, set skip):
        """Queue each base with the patterns of the bases above it too, whose walks stop there."""
        cdef int *states = <int *>self.allocate(self.step_count, sizeof(int))
        cdef int *spare = <int *>self.allocate(self.step_count, sizeof(int))
        cdef int count, index
        cdef Folder *folder
        for base in first_steps:
            path = join_path(base)
            if len(path) >= PATH_BYTES:
                raise scan_error(ENAMETOOLONG, path)
            count = self.states_at(base, first_steps, skip, states, spare)
            if count == 0:
                continue
            folder = new_folder(NULL, path, len(base), states, count)
            if folder == NULL:
                raise scan_error(ENOMEM, path)
            folder.next = self.walk.pending
            self.walk.pending = folder

        boundaries = sorted([join_path(names) for names in skip.union(first_steps)])
        self.walk.boundary_count = len(boundaries)
        self.walk.boundaries = <const char **>self.allocate(len(boundaries), sizeof(char *))
        for index in range(self.walk.boundary_count):
            self.walk.boundaries[index] = self.keep(boundaries[index])

    cdef int states_at(
        self, tuple base, dict first_steps, set skip, int *states, int *spare
    ) except -1:
        """Follow the path from / to `base` by name alone. A match on the way leaves no states."""
        cdef int count = 0, level, index
        cdef Name name
        for level in range(len(base) + 1):
            if level:
                name = read_name(base[level - 1])
                if matching_pattern(self.walk.steps, states, count, &name) != NO_MATCH:
                    return 0
                count = descend(self.walk.steps, states, count, &name, level, spare)
            merged = [spare[index] for index in range(count)] + first_steps.get(base[:level], [])
            merged.sort()
            count = 0 if base[:level] in skip else len(merged)
            for index in range(count):
                states[index] = merged[index]
        return count

    cdef run(self, int limit, int threads):
        if self.walk.pending == NULL:
            return
        cdef Worker *workers = <Worker *>self.allocate(threads, sizeof(Worker))
        cdef int started = 0, index
        cdef bint unfinished
        self.walk.limit = limit
        for index in range(threads):
            workers[index].walk = &self.walk
            workers[index].inner_states = <int *>self.allocate(self.step_count, sizeof(int))

        # The calling thread is the first worker, and the only one in a small tree.
        with nogil:
            unfinished = work(workers, EFFORT_BEFORE_THREADS)
            if unfinished:
                started = start_threads(workers + 1, threads - 1)
        try:
            while unfinished:
                with nogil:
                    unfinished = work(workers, EFFORT_BETWEEN_SIGNAL_CHECKS)
                PyErr_CheckSignals()
        finally:
            with nogil:
                stop_threads(&self.walk, workers + 1, started)
        if self.walk.error:
            raise scan_error(self.walk.error, self.walk.error_path)

    cdef list results(self):
        cdef const Finding *finding = self.walk.findings
        found = []
        while finding != NULL:
            path = PyUnicode_DecodeFSDefault(finding.path) or "/"
            found.append((path, KIND_NAMES[<int>finding.kind], finding.pattern))
            finding = finding.next
        return found
