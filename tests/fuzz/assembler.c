/* The assembler's input: a program that it accepts must give the verdict that its source does. */
#include "core/core.h"

#include <assert.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>

/* Four bytes describe a run of equal operations, so that far jumps and long programs turn up. */
enum { RUN_SIZE = 4, MAX_OPS = 2 * SBX_MAX_INSTRUCTIONS };

static size_t decode(const uint8_t *data, size_t size, struct sbx_op *ops)
{
    size_t count = 0;

    for (; size >= RUN_SIZE; data += RUN_SIZE, size -= RUN_SIZE) {
        struct sbx_op op = {data[0] % (SBX_RETURN + 2), data[1], data[2] < 250 ? data[2] : 1024};
        for (size_t left = data[3] < 128 ? 1 : 3 * (data[3] - 127); left && count < MAX_OPS; left--)
            ops[count++] = op;
    }
    return count;
}

static uint32_t run_source(const struct sbx_op *op, const struct seccomp_data *call)
{
    /* The check for x32 leaves the number loaded, and elsewhere the architecture is. */
    uint32_t value = call->arch == AUDIT_ARCH_X86_64 ? (uint32_t)call->nr : call->arch;

    for (; op->opcode != SBX_RETURN; op++) {
        if (op->opcode == SBX_LOAD_NUMBER)
            value = (uint32_t)call->nr;
        else if (op->opcode == SBX_LOAD_ARG)
            value = (uint32_t)call->args[op->value];
        else if (op->opcode == SBX_AND)
            value &= op->value;
        else if (op->opcode == SBX_GOTO || (op->opcode == SBX_IF_EQUAL && value == op->value) ||
                 (op->opcode == SBX_IF_NOT_EQUAL && value != op->value) ||
                 (op->opcode == SBX_IF_ANY_BIT && value & op->value))
            for (uint32_t label = op->label; op->opcode != SBX_LABEL || op->label != label;)
                op++;
    }
    return op->value;
}

static uint32_t run_program(const struct sock_filter *program, size_t length,
                            const struct seccomp_data *call)
{
    uint32_t value = 0;

    for (size_t at = 0;; at++) {
        assert(at < length);
        struct sock_filter step = program[at];
        switch (step.code) {
        case BPF_LD | BPF_W | BPF_ABS: memcpy(&value, (const char *)call + step.k, 4); break;
        case BPF_ALU | BPF_AND: value &= step.k; break;
        case BPF_JMP | BPF_JA: at += step.k; break;
        case BPF_JMP | BPF_JEQ: at += value == step.k ? step.jt : step.jf; break;
        case BPF_JMP | BPF_JGE: at += value >= step.k ? step.jt : step.jf; break;
        case BPF_JMP | BPF_JSET: at += value & step.k ? step.jt : step.jf; break;
        case BPF_RET: return step.k;
        default: abort();
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct sbx_op ops[MAX_OPS];

    if (size < RUN_SIZE)
        return 0;
    uint32_t arch = data[0] & 1 ? AUDIT_ARCH_X86_64 : AUDIT_ARCH_AARCH64;
    size_t capacity = data[1] < 128 ? data[1] : SBX_MAX_INSTRUCTIONS;
    struct seccomp_data call = {data[2], arch, 0, {data[3], 1, 2, 3, 1ull << 32, UINT64_MAX}};
    struct sock_filter *program = malloc(capacity * sizeof *program);

    int length = sbx_assemble(arch, ops, decode(data + RUN_SIZE, size - RUN_SIZE, ops), program,
                              capacity);
    if (length >= 0) {
        assert(run_program(program, (size_t)length, &call) == run_source(ops, &call));
        call.arch = AUDIT_ARCH_I386;
        assert(run_program(program, (size_t)length, &call) == SECCOMP_RET_KILL_PROCESS);
    }
    free(program);
    return 0;
}
