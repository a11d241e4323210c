/* Waits, for as long as a step's `within` allows. */
#include "verbs.h"
#include <poll.h>
#include <time.h>
#include <unistd.h>

enum { FIRST_NAP = 50 };

static __thread int64_t step_began;

int64_t milliseconds(void) {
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

void give_up_if_late(const char *what) {
    if (!time_left())
        fail("no %s came within %s", what, given(current, "within")->text);
}

bool is_readable(int descriptor, int wait) {
    struct pollfd wanted = {.fd = descriptor, .events = POLLIN};
    if (wait)
        require(UNLOCKED(poll(&wanted, 1, wait)) < 0 ? -1 : 0, "poll");
    /* Another thread may have been quicker. */
    return poll(&wanted, 1, 0) > 0;
}

void await_readable(int descriptor, const char *what) {
    while (!is_readable(descriptor, time_left()))
        give_up_if_late(what);
}

void nap(int *microseconds, int longest) {
    *microseconds = !*microseconds            ? FIRST_NAP
                    : *microseconds < longest ? *microseconds * 2
                                              : *microseconds;
    UNLOCKED(usleep(*microseconds));
}
