/* How a step fails, and how the host hears of things. */
#include "verbs.h"
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int current_line = 1;
__thread const struct step *current;
static __thread jmp_buf next_step;

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    bool goes_on = current && current->may_fail;
    FILE *to = goes_on ? stdout : stderr;
    if (!goes_on)
        fprintf(to, "verbs: line %d: ", current ? current->line : current_line);
    if (current) {
        const struct object *object = current->count ? current->values[0].object : NULL;
        fprintf(to, "%s%s%s failed: ", current->verb->name, object ? " " : "",
                object ? object->name : "");
    }
    vfprintf(to, format, arguments);
    va_end(arguments);
    fputc('\n', to);
    if (goes_on)
        longjmp(next_step, 1);
    exit(current ? STEP_FAILED : BAD_SCRIPT);
}

void require(int result, const char *function) {
    if (result)
        fail("%s: %s", function, strerror(result == -1 ? errno : abs(result)));
}

void *require_made(void *made, const char *function) {
    require(made ? 0 : -1, function);
    return made;
}

void *allocate(size_t size) { return require_made(calloc(1, size ? size : 1), "calloc"); }

void tell_host(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int port = open("/dev/ttyS1", O_WRONLY | O_NOCTTY | O_CLOEXEC);
    vdprintf(port, format, arguments);
    close(port);
    va_end(arguments);
}

void perform(const struct step *step) {
    current = step;
    if (!setjmp(next_step))
        step->verb->run(step);
}
