#include "stage_two/records.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_BYTES = 256 << 20 };

static const struct {
    const char *keyword, *arguments;
} GRAMMAR[] = {
#define X(kind, keyword, arguments) [kind] = {keyword, arguments},
    RECORD_KINDS(X)
#undef X
};

struct cursor {
    char *next, *end;
};

static char *take_field(struct cursor *cursor)
{
    char *field = cursor->next;
    char *terminator = memchr(field, '\0', (size_t)(cursor->end - field));

    if (!terminator)
        return NULL;
    cursor->next = terminator + 1;
    return field;
}

static bool parse_number(const char *field, uint64_t *number)
{
    char *end;

    errno = 0;
    *number = strtoull(field, &end, 10);
    return *field >= '0' && *field <= '9' && *end == '\0' && errno == 0;
}

static bool take_record(struct cursor *cursor, struct record *record)
{
    const char *keyword = take_field(cursor);
    size_t kind = sizeof GRAMMAR / sizeof *GRAMMAR;

    if (!keyword)
        return false;
    /* From the end, where the records that every command sends are. */
    do {
        if (kind-- == 0)
            return false;
    } while (strcmp(keyword, GRAMMAR[kind].keyword) != 0);

    *record = (struct record){.kind = (enum record_kind)kind};
    uint64_t *number = record->number;
    for (const char *argument = GRAMMAR[kind].arguments; *argument; argument++) {
        char *field = take_field(cursor);
        if (!field || (*argument == 'n' && !parse_number(field, number++)))
            return false;
        if (*argument == 't')
            record->text = field;
    }
    return true;
}

int parse_records(char *bytes, size_t size, struct records *records)
{
    struct cursor cursor = {bytes, bytes + size};
    size_t fields = 0;

    for (size_t i = 0; i < size; i++)
        fields += bytes[i] == '\0';
    *records = (struct records){bytes, malloc((fields + 1) * sizeof(struct record)), 0};
    if (!records->items)
        return -1;
    while (cursor.next < cursor.end) {
        if (!take_record(&cursor, &records->items[records->count])) {
            errno = EPROTO;
            return -1;
        }
        records->count++;
    }
    return 0;
}

int read_records(int fd, struct records *records)
{
    struct stat status;

    *records = (struct records){0};
    if (fstat(fd, &status) < 0)
        return -1;
    if (status.st_size > MAX_BYTES) {
        errno = E2BIG;
        return -1;
    }
    size_t size = (size_t)status.st_size;
    records->bytes = malloc(size + 1);
    if (!records->bytes)
        return -1;
    errno = EPROTO;
    if (pread(fd, records->bytes, size, 0) != status.st_size)
        return -1;
    return parse_records(records->bytes, size, records);
}

void free_records(struct records *records)
{
    free(records->bytes);
    free(records->items);
    *records = (struct records){0};
}

const struct record *find_record(const struct records *records, enum record_kind kind)
{
    FOR_EACH(record, records, kind)
        return record;
    return NULL;
}

struct records span_of(const struct records *records, enum record_kind kind)
{
    struct records span = {.items = records->items};

    FOR_EACH(record, records, kind) {
        if (span.count == 0)
            span.items += record - records->items;
        span.count = (size_t)(record - span.items) + 1;
    }
    return span;
}

int decode_hex(const char *text, unsigned char *bytes, size_t capacity)
{
    static const char DIGITS[] = "0123456789abcdef";
    size_t length = strlen(text);

    if (length % 2 != 0 || length / 2 > capacity || strspn(text, DIGITS) != length)
        return -1;
    for (size_t i = 0; i < length; i += 2)
        bytes[i / 2] = (unsigned char)((strchr(DIGITS, text[i]) - DIGITS) << 4 |
                                       (strchr(DIGITS, text[i + 1]) - DIGITS));
    return (int)(length / 2);
}
