/* Finding the right Python. An installer does not tell an executable which one that is, but it
 * writes the path into the first line of each script, so the build puts a script beside us. */
#include "client/python.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define SCRIPT "pysbx-python" /* pysbx/_bootstrap.py */
#define LAUNCHER "pysbx-linux-sandbox"

enum { EXIT_PYSBX_FAILED = 125, MAX_LINKS = 40 };

struct path {
    char text[2 * PATH_MAX + 2];
};

static noreturn void fail(const char *action, const char *path)
{
    fprintf(stderr, "pysbx: cannot %s %s: %s.\n", action, path, strerror(errno));
    fputs("pysbx: reinstall pysbx. To call it from another folder, make a symlink, not a copy\n",
          stderr);
    exit(EXIT_PYSBX_FAILED);
}

static const char *name_of(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

static struct path beside(const struct program *program, const char *name)
{
    struct path path;

    snprintf(path.text, sizeof path.text, "%s/%.*s", program->folder, PATH_MAX, name);
    return path;
}

/* Returns the first line of the script, without its "#!", or nothing if there is no script. */
static struct path named_python(const struct program *program)
{
    struct path python = {""};
    FILE *file = fopen(beside(program, SCRIPT).text, "re");

    if (!file)
        return python;
    if (fseek(file, sizeof "#!" - 1, SEEK_SET) < 0 || !fgets(python.text, sizeof python.text, file))
        python.text[0] = '\0';
    fclose(file);
    python.text[strcspn(python.text, "\r\n")] = '\0';
    return python;
}

/* uv can install a symlink into its cache, where the script is still as it was built. The
 * installation is then the folder of the last link on the way. */
static void find_last_link(const char *executed, struct program *program)
{
    struct path link, target;
    ssize_t length;

    snprintf(link.text, sizeof link.text, "%s", executed);
    for (int links = 0; links < MAX_LINKS; links++) {
        if ((length = readlink(link.text, target.text, PATH_MAX)) < 0)
            return;
        target.text[length] = '\0';
        if (!realpath(dirname(link.text), program->folder))
            fail("find", executed);
        link = target.text[0] == '/' ? target : beside(program, target.text);
    }
}

struct program find_program(void)
{
    const char *executed = (const char *)getauxval(AT_EXECFN);
    struct program program;

    if (!realpath("/proc/self/exe", program.folder) && !realpath(executed, program.folder))
        fail("find", executed);
    program.is_launcher = strcmp(name_of(program.folder), LAUNCHER) == 0 ||
                          strcmp(name_of(executed), "codex-linux-sandbox") == 0;
    *strrchr(program.folder, '/') = '\0';
    if (strcmp(named_python(&program).text, "python") == 0)
        find_last_link(executed, &program);
    return program;
}

static struct path find_python(const struct program *program)
{
    /* A virtual environment may have been moved since the line was written. */
    if (access(beside(program, "../pyvenv.cfg").text, F_OK) == 0)
        return beside(program, "python");
    struct path python = named_python(program);
    /* Some installers go through sh or env for a path that is long or has a space. */
    bool is_named = python.text[0] == '/' && strcmp(python.text, "/bin/sh") != 0 &&
                    access(python.text, X_OK) == 0;
    return is_named ? python : beside(program, "python3");
}

noreturn void become_python(const struct program *program, char **words)
{
    struct path script = beside(program, SCRIPT), python = find_python(program);
    /* -I leaves out the current folder and PYTHONPATH, and -S the .pth files. */
    char *first[] = {python.text, "-IS", script.text, program->is_launcher ? LAUNCHER : "pysbx"};
    size_t count = 0, first_count = sizeof first / sizeof *first;

    if (access(script.text, R_OK) < 0)
        fail("read", script.text);
    while (words[count])
        count++;
    char **arguments = calloc(first_count + count + 1, sizeof *arguments);
    if (arguments) {
        memcpy(arguments, first, sizeof first);
        memcpy(arguments + first_count, words, count * sizeof *words);
        execv(python.text, arguments);
    }
    fail("execute", python.text);
}
