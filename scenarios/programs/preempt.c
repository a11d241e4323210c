/* preempt: in the background, takes the processor for 5 ms behind each MPA reply.
 * The guest must have one processor, and a kernel that can be preempted. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <linux/if_ether.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { BUSY_NS = 5000000 };

static const char reply_key[] = "MPA ID Rep Frame";

static long long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void stay_busy(void) {
    long long end = now_ns() + BUSY_NS;
    while (now_ns() < end)
        continue;
}

int main(void) {
    int frames = socket(AF_PACKET, SOCK_RAW, htons(ETH_P_ALL));
    if (frames < 0)
        err(1, "socket");
    const struct sched_param urgent = {.sched_priority = 1};
    if (sched_setscheduler(0, SCHED_FIFO, &urgent))
        err(1, "sched_setscheduler");
    /* The script goes on only now that no frame can be missed. */
    if (daemon(1, 1))
        err(1, "daemon");

    for (;;) {
        char frame[ETH_FRAME_LEN];
        ssize_t length = recv(frames, frame, sizeof frame, 0);
        if (length < 0)
            err(1, "recv");
        if (memmem(frame, length, reply_key, strlen(reply_key)))
            stay_busy();
    }
}
