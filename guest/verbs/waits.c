/* Waits, for as long as a step's `within` allows. */
#include "verbs.h"
#include <poll.h>
#include <time.h>

static int64_t step_began;

static int64_t milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void start_clock(void) { step_began = milliseconds(); }

int time_left(void) {
    const struct value *within = given(current, "within");
    if (!within)
        return -1;
    int64_t left = step_began + (int64_t)within->number - milliseconds();
    return left > 0 ? left : 0;
}

void await_readable(int descriptor, const char *what) {
    int ready = poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, time_left());
    require(ready < 0 ? -1 : 0, "poll");
    if (!ready)
        fail("no %s came within %s", what, given(current, "within")->text);
}
