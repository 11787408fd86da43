# The C library and the kernel, as far as Cython does not declare them.

cdef extern from * nogil:
    """
    #include <dirent.h>
    #include <fcntl.h>
    #include <pthread.h>
    #include <stdatomic.h>
    #include <stdint.h>
    #include <sys/syscall.h>
    #include <unistd.h>

    /* Older headers lack openat2. Its number is the same on x86-64 and aarch64. */
    enum { PYSBX_OPENAT2 = 437, PYSBX_RESOLVE_NO_SYMLINKS = 0x04 };

    static int open_folder_without_links(const char *path)
    {
        struct { uint64_t flags, mode, resolve; } how = {
            .flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
            .resolve = PYSBX_RESOLVE_NO_SYMLINKS,
        };
        return (int)syscall(PYSBX_OPENAT2, AT_FDCWD, path, &how, sizeof how);
    }

    static long read_entries(int folder, void *buffer, size_t size)
    {
        return syscall(SYS_getdents64, folder, buffer, size);
    }

    struct kernel_entry {
        uint64_t inode;
        int64_t offset;
        unsigned short size;
        unsigned char type;
        char name[];
    };
    """
    int open_folder_without_links(const char *path)
    long read_entries(int folder, void *buffer, size_t size)

    struct Entry "kernel_entry":
        unsigned short size
        unsigned char type
        char name[1]

    enum:
        DT_UNKNOWN
        DT_DIR
        DT_LNK
        AT_SYMLINK_NOFOLLOW
    int IFTODT(int mode)
    int fstatat(int folder, const char *name, struct_stat *status, int flags)

    ctypedef bint atomic_int

    ctypedef unsigned long pthread_t
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_create(
        pthread_t *thread, void *attributes, void *(*run)(void *) noexcept nogil, void *argument
    )
    int pthread_join(pthread_t thread, void **result)
    int pthread_sigmask(int how, const sigset_t *mask, sigset_t *previous)
    int pthread_mutex_init(pthread_mutex_t *mutex, void *attributes)
    int pthread_mutex_destroy(pthread_mutex_t *mutex)
    int pthread_mutex_lock(pthread_mutex_t *mutex)
    int pthread_mutex_unlock(pthread_mutex_t *mutex)
    int pthread_cond_init(pthread_cond_t *condition, void *attributes)
    int pthread_cond_destroy(pthread_cond_t *condition)
    int pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex)
    int pthread_cond_broadcast(pthread_cond_t *condition)
