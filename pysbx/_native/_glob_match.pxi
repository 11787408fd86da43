# Matching. Every alternative of every pattern is a run of steps in one table, and a folder's
# "states" are the sorted numbers of the steps that its entries are tried against.

cdef enum:
    PATH_BYTES = 4096  # the kernel's limit on a path, and so on a name
    NO_MATCH = -1

cdef struct Range:
    uint32_t low
    uint32_t high

cdef struct Text:
    const uint8_t *bytes
    int length

cdef struct Part:
    bint star
    bint negated
    int spelling_count
    int range_count
    Text *spellings
    Range *ranges

cdef struct Step:
    uint64_t needed_bytes  # the byte_bit of each byte that a matching name must have
    uint64_t final_bytes  # the byte_bit of each byte that it may end in
    bint any_depth
    bint last
    int deepest_level  # of an entry that may match; an entry of / is at level 1
    int pattern
    int part_count
    Part *parts

cdef struct Name:
    const uint8_t *bytes  # ends in NUL
    int length
    uint64_t present_bytes
    uint64_t final_byte


cdef inline uint64_t byte_bit(uint8_t byte) noexcept nogil:
    return (<uint64_t>1) << (byte & 63)


cdef inline Name read_name(const char *text) noexcept nogil:
    cdef Name name
    name.bytes = <const uint8_t *>text
    name.length = 0
    name.present_bytes = 0
    name.final_byte = 0
    while name.bytes[name.length]:
        name.final_byte = byte_bit(name.bytes[name.length])
        name.present_bytes |= name.final_byte
        name.length += 1
    return name


cdef inline int read_character(const uint8_t *text, uint32_t *code) noexcept nogil:
    """Decode one character and return its width. A stray byte counts as in surrogateescape."""
    cdef uint32_t value
    cdef int width, at
    if text[0] < 0x80:
        code[0] = text[0]
        return 1
    code[0] = 0xDC00 + text[0]
    if not 0xC2 <= text[0] <= 0xF4:
        return 1
    width = 2 if text[0] < 0xE0 else 3 if text[0] < 0xF0 else 4
    value = text[0] & (0x7F >> width)
    for at in range(1, width):
        if text[at] & 0xC0 != 0x80:
            return 1
        value = value << 6 | (text[at] & 0x3F)
    if width == 3 and (value < 0x800 or 0xD800 <= value <= 0xDFFF):
        return 1
    if width == 4 and not 0x10000 <= value <= 0x10FFFF:
        return 1
    code[0] = value
    return width


cdef inline bint in_ranges(const Part *part, uint32_t code) noexcept nogil:
    cdef int index
    for index in range(part.range_count):
        if part.ranges[index].low <= code <= part.ranges[index].high:
            return True
    return False


cdef inline void mark_ends(const Part *part, const Name *name, int at, char *ends) noexcept nogil:
    """Mark each offset at which `part` can end when it starts at `at`."""
    cdef const Text *spelling
    cdef uint32_t code
    cdef int index
    for index in range(part.spelling_count):
        spelling = &part.spellings[index]
        if (
            spelling.bytes[0] == name.bytes[at]
            and spelling.length <= name.length - at
            and memcmp(spelling.bytes, name.bytes + at, spelling.length) == 0
        ):
            ends[at + spelling.length] = True
    if not (part.range_count or part.negated):
        return
    at += read_character(name.bytes + at, &code)
    if in_ranges(part, code) != part.negated:
        ends[at] = True
    # A letter with its combining accents is also one character to ? and [!...].
    while part.negated:
        at += read_character(name.bytes + at, &code)
        if not 0x300 <= code <= 0x36F:
            break
        ends[at] = True


cdef bint parts_match(const Step *step, const Name *name) noexcept nogil:
    """Track every offset that the parts so far can reach, so that nothing is tried twice."""
    cdef char[2][PATH_BYTES] offsets
    cdef char *starts = offsets[0]
    cdef char *ends = offsets[1]
    cdef const Part *part
    cdef uint32_t code
    cdef int first = 0, index, at
    memset(starts, 0, name.length + 1)
    starts[0] = True
    for index in range(step.part_count):
        part = &step.parts[index]
        if part.star:
            if index == step.part_count - 1:
                return True
            at = first
            while at < name.length:
                at += read_character(name.bytes + at, &code)
                starts[at] = True
            continue
        memset(ends, 0, name.length + 1)
        for at in range(first, name.length):
            if starts[at]:
                mark_ends(part, name, at, ends)
        starts, ends = ends, starts
        while not starts[first]:
            if first == name.length:
                return False
            first += 1
    return starts[name.length]


cdef inline bint step_matches(const Step *step, const Name *name) noexcept nogil:
    # Two mask tests turn away nearly every name, which keeps further patterns almost free.
    return (
        step.final_bytes & name.final_byte != 0
        and step.needed_bytes & ~name.present_bytes == 0
        and parts_match(step, name)
    )


cdef inline int matching_pattern(
    const Step *steps, const int *states, int count, const Name *name
) noexcept nogil:
    """The first pattern that ends at this name, or NO_MATCH."""
    cdef const Step *step
    cdef int index
    for index in range(count):
        step = &steps[states[index]]
        if step.last and step_matches(step, name):
            return step.pattern
    return NO_MATCH


cdef int descend(
    const Step *steps, const int *states, int count, const Name *name, int level, int *inner
) noexcept nogil:
    """Write the states of the subfolder `name`, which is at `level`, and return their number."""
    cdef const Step *step
    cdef int inner_count = 0, index, state
    cdef bint already_there
    for index in range(count):
        state = states[index]
        step = &steps[state]
        already_there = inner_count > 0 and inner[inner_count - 1] == state
        if step.any_depth and level < step.deepest_level and not already_there:
            inner[inner_count] = state
            inner_count += 1
        if not step.last and step_matches(step, name):
            inner[inner_count] = state + 1
            inner_count += 1
    return inner_count
