/* Stage two's instructions: whatever parses must account for every byte, and stay inside them. */
#include "stage_two/records.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static const char *const ARGUMENTS[] = {
#define X(kind, keyword, arguments) [kind] = arguments,
    RECORD_KINDS(X)
#undef X
};

static void check_text(const struct records *records, size_t size, const char *text)
{
    unsigned char decoded[8];

    assert(text > records->bytes && text + strlen(text) < records->bytes + size);
    int length = decode_hex(text, decoded, sizeof decoded);
    assert(length == -1 || (size_t)length * 2 == strlen(text));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct records records;
    size_t fields = 0;

    if (parse_records(memcpy(malloc(size), data, size), size, &records) == 0) {
        for (size_t i = 0; i < records.count; i++) {
            const char *arguments = ARGUMENTS[records.items[i].kind];
            fields += 1 + strlen(arguments);
            if (strchr(arguments, 't'))
                check_text(&records, size, records.items[i].text);
        }
        for (size_t i = 0; i < size; i++)
            fields -= data[i] == '\0';
        assert(fields == 0 && (size == 0 || data[size - 1] == '\0'));
    }
    free_records(&records);
    return 0;
}
