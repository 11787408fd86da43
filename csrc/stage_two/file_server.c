/* The launcher's hands inside the sandbox. This process is started as a command is, under the same
 * walls and limits, so the kernel answers it as it would a command. It executes no program, which
 * keeps it non-dumpable, and lets it work in a view that has none. */
#include "stage_two/file_server.h"

#include "core/syscalls.h"
#include "stage_two/channel.h"
#include "stage_two/replacement.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

enum { LINE = STDIN_FILENO, WITHOUT_MAGIC_LINKS = 0x02, MAX_PROC_BYTES = 16 << 20 };

struct packet {
    struct sbx_header header;
    char text[SBX_MAX_FILE_TEXT + 2]; /* room to end two paths */
};

struct server {
    struct packet request, answer;
    size_t request_length, answer_length;
    int passed;      /* goes out with the answer */
    struct replacement output;
    int write_error; /* the first since the output was begun */
    DIR *folder;     /* the one that is being listed */
};

static int refuse(int fd, int error)
{
    close(fd);
    errno = error;
    return -1;
}

static bool is_in_proc(int fd)
{
    struct statfs system;

    return fstatfs(fd, &system) < 0 || system.f_type == PROC_SUPER_MAGIC;
}

/* A process may always look at itself, and our memory is a copy of the supervisor's. */
static bool is_about_us(int fd)
{
    char link[32], path[PATH_MAX], own[32];

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    snprintf(own, sizeof own, "/%d/", getpid());
    ssize_t length = readlink(link, path, sizeof path - 1);
    if (length < 0)
        return true;
    path[length] = '\0';
    return strstr(path, own);
}

static int open_inside(const char *path, int flags)
{
    struct {
        uint64_t flags, mode, resolve;
    } how = {(uint64_t)flags, 0, WITHOUT_MAGIC_LINKS};
    int fd = (int)syscall(NR_OPENAT2, AT_FDCWD, path, &how, sizeof how);

    return fd >= 0 && is_in_proc(fd) && is_about_us(fd) ? refuse(fd, EACCES) : fd;
}

/* A FIFO or a device could keep a call waiting for ever. */
static int open_regular(const char *path, int flags)
{
    int fd = open_inside(path, flags | O_NONBLOCK | O_NOCTTY);
    struct stat status;

    if (fd < 0)
        return -1;
    if (fstat(fd, &status) < 0)
        return refuse(fd, errno);
    return S_ISREG(status.st_mode) ? fd : refuse(fd, S_ISDIR(status.st_mode) ? EISDIR : ENXIO);
}

static int write_all(int fd, const char *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t written = write(fd, bytes + done, length - done);
        if (written < 0)
            return -1;
        done += (size_t)written;
    }
    return 0;
}

/* What a file of /proc says depends on who reads it, so the launcher gets only a copy. */
static int open_for_launcher(struct server *server, const char *path)
{
    int fd = open_regular(path, O_RDONLY);

    if (fd < 0 || !is_in_proc(fd))
        return server->passed = fd;
    AUTO_CLOSE int original = fd;
    if ((server->passed = sbx_memfd("copy")) < 0)
        return -1;
    for (ssize_t total = 0, length; total < MAX_PROC_BYTES; total += length) {
        if ((length = read(original, server->answer.text, SBX_MAX_FILE_TEXT)) <= 0)
            return (int)length;
        if (write_all(server->passed, server->answer.text, (size_t)length) < 0)
            return -1;
    }
    errno = EFBIG;
    return -1;
}

static int create(struct server *server, const char *path, int mode)
{
    struct statfs system;

    drop_replacement(&server->output);
    server->write_error = 0;
    /* Opening it shows that a command could write it, and that it is a regular file. */
    int old = open_regular(path, O_WRONLY);
    /* A command would truncate it, and the kernel then names the read-only mount first. */
    if (old < 0 && errno == EACCES)
        errno = statfs(path, &system) == 0 && system.f_flags & ST_RDONLY ? EROFS : EACCES;
    return old < 0 && errno != ENOENT ? -1 : begin_replacement(&server->output, path, old, mode);
}

static int check_writes(struct server *server, bool is_last)
{
    if (is_last && !server->write_error && finish_replacement(&server->output) < 0)
        server->write_error = errno;
    if (is_last || server->write_error)
        drop_replacement(&server->output);
    errno = server->write_error;
    return errno ? -1 : 0;
}

static int describe(struct server *server, const char *path, bool follow)
{
    AUTO_CLOSE int fd = open_inside(path, O_PATH | (follow ? 0 : O_NOFOLLOW));
    struct stat it;

    if (fd < 0 || fstat(fd, &it) < 0)
        return -1;
    const uint64_t numbers[] = {
        it.st_mode, it.st_ino, it.st_dev, it.st_nlink, it.st_uid, it.st_gid, (uint64_t)it.st_size};
    const struct timespec times[] = {it.st_atim, it.st_mtim, it.st_ctim};
    memcpy(server->answer.text, numbers, sizeof numbers);
    memcpy(server->answer.text + sizeof numbers, times, sizeof times);
    server->answer_length = sizeof numbers + sizeof times;
    if (!S_ISLNK(it.st_mode))
        return 0;
    ssize_t length = readlinkat(fd, "", server->answer.text + server->answer_length, PATH_MAX);
    server->answer_length += length < 0 ? 0 : (size_t)length;
    return (int)length;
}

static int list(struct server *server, const char *path)
{
    if (!server->folder) {
        int fd = open_inside(path, O_RDONLY | O_DIRECTORY);
        if (fd < 0)
            return -1;
        if (!(server->folder = fdopendir(fd)))
            return refuse(fd, errno);
    }
    while (server->answer_length + sizeof(struct dirent) < SBX_MAX_FILE_TEXT) {
        errno = 0;
        const struct dirent *entry = readdir(server->folder);
        if (!entry) {
            int error = errno;
            closedir(server->folder);
            server->folder = NULL;
            return (errno = error) ? -1 : 0;
        }
        size_t size = strnlen(entry->d_name, sizeof entry->d_name - 1) + 1;
        memcpy(server->answer.text + server->answer_length, entry->d_name, size);
        server->answer_length += size;
    }
    server->answer.header.number[0] = true;
    return 0;
}

static int perform(struct server *server)
{
    const char *path = server->request.text, *second = path + strlen(path) + 1;
    int number = server->request.header.number[0];

    switch (server->request.header.kind) {
    case SBX_FILE_OPEN:
        return open_for_launcher(server, path);
    case SBX_FILE_CREATE:
        return create(server, path, number);
    case SBX_FILE_CHECK:
        return check_writes(server, number);
    case SBX_FILE_STAT:
        return describe(server, path, number);
    case SBX_FILE_LIST:
        return list(server, path);
    case SBX_FILE_MKDIR:
        return mkdir(path, 0777);
    case SBX_FILE_REMOVE:
        return remove(path);
    case SBX_FILE_RENAME:
        return rename(path, second);
    case SBX_FILE_SYMLINK:
        return symlink(second, path);
    }
    errno = EPROTO;
    return -1;
}

static void answer(struct server *server)
{
    memset(server->request.text + server->request_length, 0, 2);
    server->answer.header = (struct sbx_header){0};
    server->answer_length = 0;
    server->passed = -1;
    if (perform(server) < 0)
        server->answer.header.kind = errno;
    send_packet(LINE, &server->answer, sizeof(struct sbx_header) + server->answer_length,
                server->passed);
    close_if_open(&server->passed);
}

noreturn void serve_files(void)
{
    const ssize_t header_size = sizeof(struct sbx_header);
    struct server server;
    ssize_t length;

    server.output = (struct replacement){.fd = -1, .old = -1};
    server.write_error = 0;
    server.folder = NULL;
    signal(SIGXFSZ, SIG_IGN);
    while ((length = recv(LINE, &server.request, header_size + SBX_MAX_FILE_TEXT, 0)) >= header_size) {
        server.request_length = (size_t)(length - header_size);
        if (server.request.header.kind != SBX_FILE_WRITE) {
            answer(&server);
        } else if (!server.write_error &&
                   write_all(server.output.fd, server.request.text, server.request_length) < 0) {
            server.write_error = errno;
        }
    }
    drop_replacement(&server.output);
    _exit(0);
}
