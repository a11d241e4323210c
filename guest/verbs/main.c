/* The table of steps, those that need no device, and the loop that does them. */
#include "verbs.h"
#include <limits.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void run_program(const char *const words[]) {
    pid_t child;
    int status;
    require(posix_spawnp(&child, words[0], NULL, NULL, (char **)words, environ), words[0]);
    require(UNLOCKED(waitpid(child, &status, 0)) < 0 ? -1 : 0, "waitpid");
    if (status)
        fail("it exited with %d", WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

/* `mark` and `wait-mark` are the guest's commands of those names. */
static void do_mark(const struct step *step) {
    const char *name = step->values[0].text;
    if (given(step, "nowait")) {
        tell_host("mark %s\n", name);
    } else if (given(step, "within")) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "/run/marks/%s", name);
        struct stat file;
        for (int microseconds = 0; stat(path, &file) || !file.st_size;
             nap(&microseconds, SHORT_NAP))
            give_up_if_late("mark");
    } else {
        run_program((const char *[]){step->verb->name, name, NULL});
    }
}

static void do_shell(const struct step *step) {
    run_program((const char *[]){"sh", "-c", step->values[0].text, NULL});
}

static void do_print(const struct step *step) { puts(step->values[0].text); }

static void do_sleep(const struct step *step) { UNLOCKED(poll(NULL, 0, step->values[0].number)); }

static void do_pause(const struct step *step) { UNLOCKED(pause()); }

#define QP "pd cq recv-cq srq sq-size rq-size inline-size receives sges pattern"
#define ID "tos reuse ack-timeout datagram"
#define OFFER "data advertise ord ird retries rnr-retries nowait within"
#define BUFFER "size count region offset"
#define POST BUFFER " signal fence"
#define REMOTE "remote at key"

static const struct verb VERBS[] = {
    {"listen", "LISTENER [HOST:]PORT", "backlog " ID, LISTENER, do_listen},
    {"resolve", "CONNECTION HOST:PORT", QP " " ID " from within", CONNECTION, do_resolve},
    {"connect", "CONNECTION HOST:PORT?", QP " " ID " from " OFFER, CONNECTION, do_connect},
    {"request", "CONNECTION LISTENER", QP " within", CONNECTION, do_request},
    {"accept", "CONNECTION LISTENER?", QP " " OFFER, CONNECTION, do_accept},
    {"reject", "CONNECTION LISTENER?", "data within", CONNECTION, do_reject},
    {"disconnect", "CONNECTION", "nowait within", 0, do_disconnect},
    {"event", "CONNECTION|LISTENER EVENT?", "within", 0, do_event},
    {"notify", "CONNECTION", "", 0, do_notify},
    {"migrate", "CONNECTION|LISTENER", "", 0, do_migrate},
    {"multicast", "CONNECTION GROUP", QP " from nowait within", CONNECTION, do_multicast},
    {"leave", "CONNECTION", "", 0, do_leave},
    {"qp", "CONNECTION", QP " datagram gid state", CONNECTION, do_qp},
    {"exchange", "CONNECTION [HOST:]PORT", "advertise within", 0, do_exchange},
    {"ready", "CONNECTION PEER?", "mtu ord ird retries rnr-retries", 0, do_ready},
    {"recv", "CONNECTION|SRQ", BUFFER, 0, do_recv},
    {"send", "CONNECTION", POST " data advertise inline solicited invalidate immediate qkey", 0,
     do_send},
    {"write", "CONNECTION", POST " " REMOTE " data inline immediate", 0, do_write},
    {"read", "CONNECTION", POST " " REMOTE, 0, do_read},
    {"bind", "CONNECTION WINDOW REGION", "", 0, do_bind},
    {"invalidate", "CONNECTION REGION|WINDOW", "", 0, do_invalidate},
    {"poll", "CONNECTION|CQ COUNT", "allow quiet within", 0, do_poll},
    {"drain", "CONNECTION|CQ", "allow quiet", 0, do_drain},
    {"arm", "CONNECTION|CQ", "solicited", 0, do_arm},
    {"notified", "CONNECTION|CQ", "within", 0, do_notified},
    {"open", "", "", 0, do_open},
    {"pd", "PD", "global-key", PD, do_pd},
    {"cq", "CQ", "size", CQ, do_cq},
    {"srq", "SRQ", "size pd", SRQ, do_srq},
    {"region", "REGION", "size access data pattern pd", REGION, do_region},
    {"window", "WINDOW", "pd type", WINDOW, do_window},
    {"show", "REGION", "offset size", 0, do_show},
    {"modify", "CONNECTION|CQ|SRQ|REGION", "state size limit access", 0, do_modify},
    {"query", "CONNECTION|SRQ?", "", 0, do_query},
    {"async", "ASYNC-EVENT?", "within", 0, do_async},
    {"drain-qp", "CONNECTION", "", 0, do_drain_qp},
    {"destroy-qp", "CONNECTION", "", 0, do_destroy_qp},
    {"destroy", "NAME", "", 0, do_destroy},
    {"mark", "MARK", "nowait", 0, do_mark},
    {"wait-mark", "MARK", "within", 0, do_mark},
    {"shell", "TEXT", "", 0, do_shell},
    {"print", "TEXT", "", 0, do_print},
    {"sleep", "DURATION", "", 0, do_sleep},
    {"join", "", "", 0, do_join},
    {"finish", "", "within", 0, do_finish},
    {"pause", "", "", 0, do_pause},
    {NULL},
};

static void print_help(void) {
    puts("usage: verbs LINE...   or   verbs <SCRIPT\n"
         "A line has steps, with `;` between them. `try` before a step lets it fail.\n"
         "`spawn` before that, or before the step, gives it a thread of its own.\n");
    for (const struct verb *verb = VERBS; verb->name; verb++)
        print_usage(verb);
}

/* The arguments, a line each, or else the standard input. */
static char *gather_script(char **arguments) {
    char *script;
    size_t size;
    FILE *text = require_made(open_memstream(&script, &size), "open_memstream");
    for (char **line = arguments; *line; line++)
        fprintf(text, "%s\n", *line);
    for (int byte; !*arguments && (byte = getchar()) != EOF;)
        fputc(byte, text);
    fclose(text);
    if (strlen(script) != size)
        fail("the script has a NUL byte; save it as UTF-8");
    const char *byte_order_mark = "\xef\xbb\xbf";
    return strncmp(script, byte_order_mark, 3) ? script : script + 3;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc > 1 ? !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") : isatty(STDIN_FILENO)) {
        print_help();
        return argc > 1 ? 0 : BAD_SCRIPT;
    }
    /* All is read first, so that a mistake in the last line costs no run. */
    char *script = gather_script(argv + 1);
    struct step *steps = NULL, step;
    size_t count = 0;
    while (read_step(VERBS, &script, &step)) {
        steps = require_made(reallocarray(steps, count + 1, sizeof step), "realloc");
        steps[count++] = step;
    }
    if (!count)
        fail("the script has no step; `verbs --help` lists them");
    take_lock();
    for (size_t index = 0; index < count; index++)
        begin_step(&steps[index]);
    join_steps(NULL);
    return 0;
}
