/* Turns symbolic operations into a classic BPF program for seccomp. The first pass places the
 * labels and the second emits, so that no offset is ever counted by hand. */
#include "core/core.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>

#define X32_SYSCALL_BIT 0x40000000u
#define UNPLACED (-1)
#define STATEMENT(code, k) ((struct sock_filter)BPF_STMT(code, k))
#define BRANCH(test, k, yes, no) ((struct sock_filter)BPF_JUMP(BPF_JMP | (test) | BPF_K, k, yes, no))
#define LOAD(offset) STATEMENT(BPF_LD | BPF_W | BPF_ABS, offset)
#define RETURN(action) STATEMENT(BPF_RET | BPF_K, action)

enum { MAX_PROLOGUE = 6 };

static int refuse(int error)
{
    errno = error;
    return -1;
}

/* Syscall numbers mean nothing until the architecture is known. x32 shares x86-64's audit
 * value but numbers its calls differently, so it is refused whole. */
static int emit_prologue(uint32_t arch, struct sock_filter *program)
{
    int length = 0;

    program[length++] = LOAD(offsetof(struct seccomp_data, arch));
    program[length++] = BRANCH(BPF_JEQ, arch, 1, 0);
    program[length++] = RETURN(SECCOMP_RET_KILL_PROCESS);
    if (arch == AUDIT_ARCH_X86_64) {
        program[length++] = LOAD(offsetof(struct seccomp_data, nr));
        program[length++] = BRANCH(BPF_JGE, X32_SYSCALL_BIT, 0, 1);
        program[length++] = RETURN(SECCOMP_RET_ERRNO | EPERM);
    }
    return length;
}

/* Returns the length of the whole program. */
static int place_labels(const struct sbx_op *ops, size_t count, int position, int *places)
{
    for (size_t i = 0; i < SBX_MAX_LABELS; i++)
        places[i] = UNPLACED;
    for (size_t i = 0; i < count; i++) {
        if (ops[i].label >= SBX_MAX_LABELS)
            return refuse(EINVAL);
        if (ops[i].opcode != SBX_LABEL) {
            if (++position > SBX_MAX_INSTRUCTIONS)
                return refuse(E2BIG);
        } else if (places[ops[i].label] != UNPLACED) {
            return refuse(EEXIST);
        } else {
            places[ops[i].label] = position;
        }
    }
    return position;
}

static int emit_jump(const struct sbx_op *op, int target, int position, struct sock_filter *out)
{
    int distance = target - position - 1;

    if (target == UNPLACED)
        return refuse(ENOENT);
    if (distance < 0 || (distance > UINT8_MAX && op->opcode != SBX_GOTO))
        return refuse(ERANGE);
    if (op->opcode == SBX_GOTO)
        *out = STATEMENT(BPF_JMP | BPF_JA, (uint32_t)distance);
    else if (op->opcode == SBX_IF_NOT_EQUAL)
        *out = BRANCH(BPF_JEQ, op->value, 0, (uint8_t)distance);
    else if (op->opcode == SBX_IF_EQUAL)
        *out = BRANCH(BPF_JEQ, op->value, (uint8_t)distance, 0);
    else
        *out = BRANCH(BPF_JSET, op->value, (uint8_t)distance, 0);
    return 0;
}

static int emit(const struct sbx_op *op, const int *places, int position, struct sock_filter *out)
{
    switch (op->opcode) {
    case SBX_LOAD_NUMBER:
        *out = LOAD(offsetof(struct seccomp_data, nr));
        return 0;
    case SBX_LOAD_ARG:
        if (op->value >= 6)
            return refuse(EINVAL);
        /* Both architectures are little-endian, so the low half comes first. */
        *out = LOAD((uint32_t)(offsetof(struct seccomp_data, args) + op->value * sizeof(uint64_t)));
        return 0;
    case SBX_AND:
        *out = STATEMENT(BPF_ALU | BPF_AND | BPF_K, op->value);
        return 0;
    case SBX_RETURN:
        *out = RETURN(op->value);
        return 0;
    case SBX_IF_EQUAL:
    case SBX_IF_NOT_EQUAL:
    case SBX_IF_ANY_BIT:
    case SBX_GOTO:
        return emit_jump(op, places[op->label], position, out);
    default:
        return refuse(EINVAL);
    }
}

int sbx_assemble(uint32_t arch, const struct sbx_op *ops, size_t count, void *program,
                 size_t capacity)
{
    struct sock_filter *instructions = program;
    int places[SBX_MAX_LABELS];

    if (arch != AUDIT_ARCH_X86_64 && arch != AUDIT_ARCH_AARCH64)
        return refuse(ENOTSUP);
    /* Ending in a return means that no path, and no label, lies past the end. */
    if (count == 0 || ops[count - 1].opcode != SBX_RETURN)
        return refuse(EINVAL);
    if (capacity < MAX_PROLOGUE)
        return refuse(E2BIG);

    int position = emit_prologue(arch, instructions);
    int length = place_labels(ops, count, position, places);
    if (length < 0)
        return -1;
    if ((size_t)length > capacity)
        return refuse(E2BIG);

    for (size_t i = 0; i < count; i++) {
        if (ops[i].opcode == SBX_LABEL)
            continue;
        if (emit(&ops[i], places, position, &instructions[position]) < 0)
            return -1;
        position++;
    }
    return length;
}
