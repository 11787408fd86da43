# The walk. Workers share one stack of folders. Each folder is opened by its whole path, with
# links refused by the kernel, so a worker holds one descriptor whatever the shape of the tree.

cdef enum:
    LONGEST_REPORTED_PATH = 3500  # leaves room for the prefixes under which it gets mounted
    LISTING_WORDS = 4096  # words, because entries are aligned to them
    FOLDER_COST = 20  # opening a folder takes about as long as listing this many entries

cdef enum Kind:
    FILE_KIND
    FOLDER_KIND
    LINK_KIND
    UNREADABLE_KIND
    GONE_KIND

cdef struct Folder:
    Folder *next
    Folder *parent  # holds the rest of the path, so that a deep and wide tree stays small
    int users  # its own visit, and each subfolder that is not freed yet
    int level
    int path_length
    int state_count
    int *states
    char *tail  # what its path adds to its parent's; the path of / is empty

cdef struct Finding:
    Finding *next
    Kind kind
    int pattern
    char *path

cdef struct Walk:
    const Step *steps
    const char **boundaries  # sorted: the folders to skip, and the bases, which are queued anyway
    int boundary_count
    int limit
    atomic_int stopped
    pthread_mutex_t lock  # guards the rest, and every Folder.users
    pthread_cond_t changed
    Folder *pending
    int busy_workers
    Finding *findings
    int finding_count
    int error
    const char *error_path

cdef struct Worker:
    Walk *walk
    pthread_t thread
    long effort  # in entries listed
    int *inner_states
    # The yield of the folder in hand, kept private until all of it has been read.
    Folder *subfolders
    Finding *findings
    int finding_count
    char[PATH_BYTES + 3] path
    uint64_t[LISTING_WORDS] listing


cdef Folder *new_folder(
    Folder *parent, const char *tail, int level, const int *states, int state_count
) noexcept nogil:
    cdef size_t tail_length = strlen(tail)
    cdef size_t state_bytes = state_count * sizeof(int)
    cdef Folder *folder = <Folder *>malloc(sizeof(Folder) + state_bytes + tail_length + 1)
    if folder == NULL:
        return NULL
    folder.next = NULL
    folder.parent = parent
    folder.users = 1
    folder.level = level
    folder.path_length = tail_length + (parent.path_length if parent != NULL else 0)
    folder.state_count = state_count
    folder.states = <int *>memcpy(folder + 1, states, state_bytes)
    folder.tail = <char *>memcpy(folder.states + state_count, tail, tail_length + 1)
    return folder


cdef void release_folder(Folder *folder) noexcept nogil:
    cdef Folder *parent
    while folder != NULL:
        folder.users -= 1
        if folder.users:
            return
        parent = folder.parent
        free(folder)
        folder = parent


cdef void write_path(const Folder *folder, char *path) noexcept nogil:
    cdef int start
    path[folder.path_length] = 0
    while folder != NULL:
        start = folder.parent.path_length if folder.parent != NULL else 0
        memcpy(path + start, folder.tail, folder.path_length - start)
        folder = folder.parent


cdef void free_findings(Finding *finding) noexcept nogil:
    cdef Finding *following
    while finding != NULL:
        following = finding.next
        free(finding)
        finding = following


cdef int compare_paths(const void *left, const void *right) noexcept nogil:
    return strcmp((<const char **>left)[0], (<const char **>right)[0])


cdef bint is_boundary(const Walk *walk, const char *path) noexcept nogil:
    return bsearch(&path, walk.boundaries, walk.boundary_count, sizeof(path), compare_paths) != NULL


cdef int report_path(Worker *worker, Kind kind, int pattern) noexcept nogil:
    cdef size_t size = strlen(worker.path) + 1
    cdef Finding *finding = <Finding *>malloc(sizeof(Finding) + size)
    if finding == NULL:
        return ENOMEM
    finding.kind = kind
    finding.pattern = pattern
    finding.path = <char *>memcpy(finding + 1, worker.path, size)
    finding.next = worker.findings
    worker.findings = finding
    worker.finding_count += 1
    return 0


cdef void discard_yield(Worker *worker) noexcept nogil:
    cdef Folder *subfolder
    while worker.subfolders != NULL:
        subfolder = worker.subfolders
        worker.subfolders = subfolder.next
        free(subfolder)
    free_findings(worker.findings)
    worker.findings = NULL
    worker.finding_count = 0


cdef inline int examine(
    Worker *worker, Folder *folder, int descriptor, const Entry *entry
) noexcept nogil:
    """Report the entry, queue it or pass it over. Returns an errno."""
    cdef const Step *steps = worker.walk.steps
    cdef Name name = read_name(entry.name)
    cdef char *tail = worker.path + folder.path_length
    cdef int entry_type = entry.type, inner_count = 0, pattern
    cdef struct_stat status
    cdef Folder *subfolder
    if entry.name[0] == c'.' and (name.length == 1 or name.length == 2 and entry.name[1] == c'.'):
        return 0
    if name.length >= PATH_BYTES:
        return ENAMETOOLONG

    pattern = matching_pattern(steps, folder.states, folder.state_count, &name)
    if pattern == NO_MATCH:
        if entry_type == DT_DIR or entry_type == DT_UNKNOWN:
            inner_count = descend(
                steps, folder.states, folder.state_count, &name, folder.level + 1,
                worker.inner_states,
            )
        if inner_count == 0:
            return 0
    if entry_type == DT_UNKNOWN:
        if fstatat(descriptor, entry.name, &status, AT_SYMLINK_NOFOLLOW) != 0:
            return 0 if errno == ENOENT else errno
        entry_type = IFTODT(status.st_mode)
        if pattern == NO_MATCH and entry_type != DT_DIR:
            return 0

    if folder.path_length + 1 + name.length > LONGEST_REPORTED_PATH:
        return ENAMETOOLONG
    tail[0] = c'/'
    memcpy(tail + 1, entry.name, name.length + 1)
    if pattern != NO_MATCH:
        if entry_type == DT_DIR:
            return report_path(worker, FOLDER_KIND, pattern)
        return report_path(worker, LINK_KIND if entry_type == DT_LNK else FILE_KIND, pattern)
    if is_boundary(worker.walk, worker.path):
        return 0
    subfolder = new_folder(folder, tail, folder.level + 1, worker.inner_states, inner_count)
    if subfolder == NULL:
        return ENOMEM
    subfolder.next = worker.subfolders
    worker.subfolders = subfolder
    return 0


cdef int examine_all(Worker *worker, Folder *folder, int descriptor) noexcept nogil:
    cdef const Entry *entry
    cdef long size, offset
    cdef int error
    while not worker.walk.stopped and worker.finding_count <= worker.walk.limit:
        size = read_entries(descriptor, worker.listing, sizeof(worker.listing))
        if size == 0:
            break
        if size < 0 and errno != EINTR:
            return errno
        offset = 0
        while offset < size:
            entry = <const Entry *>(<char *>worker.listing + offset)
            error = examine(worker, folder, descriptor, entry)
            if error:
                return error
            offset += entry.size
            worker.effort += 1
    return 0


cdef int list_folder(Worker *worker, Folder *folder) noexcept nogil:
    cdef int descriptor, error
    # The final dot makes the open fail on a folder that can be listed but not searched.
    write_path(folder, worker.path)
    strcpy(worker.path + folder.path_length, "/.")
    descriptor = open_folder_without_links(worker.path)
    while descriptor < 0 and errno == EINTR:
        descriptor = open_folder_without_links(worker.path)
    if descriptor < 0:
        return errno
    error = examine_all(worker, folder, descriptor)
    close(descriptor)
    return error


cdef int visit(Worker *worker, Folder *folder) noexcept nogil:
    """Collect the yield of a folder. Returns an errno if the whole scan must fail."""
    cdef int error = list_folder(worker, folder)
    worker.effort += FOLDER_COST
    if error == 0:
        return 0
    discard_yield(worker)
    worker.path[folder.path_length] = 0
    if error in (ENOMEM, EMFILE, ENFILE, ENOSYS) or (error == ELOOP and folder.parent == NULL):
        return error
    if error in (ENOENT, ENOTDIR, ELOOP):  # gone, or replaced by a file or a link
        return 0 if folder.parent == NULL else report_path(worker, GONE_KIND, 0)
    return report_path(worker, UNREADABLE_KIND, worker.walk.steps[folder.states[0]].pattern)


cdef void publish_yield(Worker *worker, Folder *folder) noexcept nogil:
    cdef Walk *walk = worker.walk
    cdef Folder *subfolder
    cdef Finding *finding
    while worker.subfolders != NULL:
        subfolder = worker.subfolders
        worker.subfolders = subfolder.next
        subfolder.next = walk.pending
        walk.pending = subfolder
        folder.users += 1
    while worker.findings != NULL:
        finding = worker.findings
        worker.findings = finding.next
        finding.next = walk.findings
        walk.findings = finding
    walk.finding_count += worker.finding_count
    worker.finding_count = 0


cdef bint work(Worker *worker, long effort) noexcept nogil:
    """Visit folders until about `effort` is spent. Returns whether the walk goes on."""
    cdef Walk *walk = worker.walk
    cdef Folder *folder
    cdef int error
    worker.effort = 0
    pthread_mutex_lock(&walk.lock)
    while not walk.stopped and worker.effort < effort:
        folder = walk.pending
        if folder == NULL:
            pthread_cond_wait(&walk.changed, &walk.lock)
            continue
        walk.pending = folder.next
        walk.busy_workers += 1

        pthread_mutex_unlock(&walk.lock)
        error = visit(worker, folder)
        pthread_mutex_lock(&walk.lock)

        walk.busy_workers -= 1
        publish_yield(worker, folder)
        release_folder(folder)
        if error and not walk.error:
            walk.error = error
            walk.error_path = worker.path
        if error or walk.finding_count > walk.limit:
            walk.stopped = True
        if walk.pending == NULL and walk.busy_workers == 0:
            walk.stopped = True
        if walk.stopped or walk.pending != NULL:
            pthread_cond_broadcast(&walk.changed)
    pthread_mutex_unlock(&walk.lock)
    return not walk.stopped


cdef void *work_to_the_end(void *worker) noexcept nogil:
    work(<Worker *>worker, LONG_MAX)
    return NULL


cdef int start_threads(Worker *workers, int count) noexcept nogil:
    """Returns how many started. The walk is as complete with fewer, only slower."""
    cdef sigset_t everything, previous
    cdef int started = 0
    # The threads inherit this mask, so no signal meant for the program lands on them.
    sigfillset(&everything)
    pthread_sigmask(SIG_SETMASK, &everything, &previous)
    while started < count:
        if pthread_create(&workers[started].thread, NULL, work_to_the_end, &workers[started]):
            break
        started += 1
    pthread_sigmask(SIG_SETMASK, &previous, NULL)
    return started


cdef void stop_threads(Walk *walk, Worker *workers, int count) noexcept nogil:
    cdef int index
    pthread_mutex_lock(&walk.lock)
    walk.stopped = True
    pthread_cond_broadcast(&walk.changed)
    pthread_mutex_unlock(&walk.lock)
    for index in range(count):
        pthread_join(workers[index].thread, NULL)
