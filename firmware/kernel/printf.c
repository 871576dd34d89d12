/* printf() only records its format and its arguments. The host makes the text, in kernels/printed.py. */
#include <stdarg.h>

#include "runtime.h"

extern uint8_t opendpu_logs[];

struct writer {
    uint8_t *log;
    uint32_t used;
};

static void put(struct writer *writer, const void *bytes, uint32_t count) {
    if (writer->used + count <= opendpu_launch.printf_bytes) memcpy(writer->log + writer->used, bytes, count);
    writer->used += count;
}

/* With a precision, a string need not end in a zero. */
static void put_string(struct writer *writer, const char *text, uint32_t longest) {
    uint32_t length = 0;
    while (length < longest && text[length]) length++;
    put(writer, text, length);
    put(writer, "", 1);
}

static bool is_among(char letter, const char *letters) {
    while (*letters && *letters != letter) letters++;
    return *letters;
}

#define PUT_ARGUMENT(type) put(writer, &(type){va_arg(*arguments, type)}, sizeof(type))

/* Records the arguments of the conversion after a '%', and gives its end. */
static const char *put_conversion(struct writer *writer, const char *at, va_list *arguments, uintptr_t caller) {
    uint32_t precision = UINT32_MAX, longs = 0;
    for (bool dotted = false; is_among(*at, "-+ #0123456789.*hljzt"); at++) {
        if (*at == '.') {
            dotted = true;
            precision = 0;
        } else if (*at == '*') {
            const int number = va_arg(*arguments, int);
            put(writer, &number, sizeof number);
            if (dotted) precision = (uint32_t)number;
        } else if (dotted && *at >= '0' && *at <= '9') {
            precision = 10 * precision + (uint32_t)(*at - '0');
        }
        longs += (*at == 'l') + 2 * (*at == 'j');
    }
    if (*at == 's' && !longs) {
        const char *text = va_arg(*arguments, const char *);
        put_string(writer, text ? text : "(null)", precision);
    } else if (is_among(*at, "fFeEgG")) {
        PUT_ARGUMENT(double);
    } else if (is_among(*at, "diouxX") && longs > 1) {
        PUT_ARGUMENT(uint64_t);
    } else if (is_among(*at, "diouxXcp")) {
        PUT_ARGUMENT(uint32_t);
    } else if (*at && *at != '%') {
        /* Its argument would be taken for the next conversion's. */
        opendpu_trap(WRONG_CONVERSION, caller, (uint8_t)(*at == 's' ? 'l' : *at));
    }
    return *at ? at + 1 : at;
}

void printf(const char *format, ...) {
    struct record *record = own_record();
    struct writer writer = {opendpu_logs + (core_id() + 1) * opendpu_launch.printf_bytes, record->printed_bytes};
    va_list arguments;
    va_start(arguments, format);
    put(&writer, &record->phase, sizeof record->phase);
    put_string(&writer, format, UINT32_MAX);
    while (*format)
        format = *format == '%' ? put_conversion(&writer, format + 1, &arguments, CALLER) : format + 1;
    va_end(arguments);
    if (record->dropped_calls || writer.used > opendpu_launch.printf_bytes)
        record->dropped_calls++;
    else
        record->printed_bytes = writer.used;
}
