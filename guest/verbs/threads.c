/* Steps in threads of their own. */
#include "verbs.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct thread {
    struct thread *next;
    const struct step *step;
    pthread_t id;
};

/* Those that nobody has waited for yet. Only the script's own thread changes the list. */
static struct thread *threads;

bool has_threads(void) { return threads; }

static void *run(void *step) {
    take_lock();
    start_clock();
    perform(step);
    drop_lock();
    return NULL;
}

static bool destroys(const struct step *step) { return !strncmp(step->verb->name, "destroy", 7); }

/* No step may use what another destroys. */
static bool clash(const struct step *one, const struct step *other) {
    if (!destroys(one))
        return destroys(other) && clash(other, one);
    for (int index = 0; index < other->count; index++)
        if (other->values[index].object == one->values[0].object)
            return true;
    return one->values[0].object->kind != CONNECTION;
}

void join_steps(const struct step *step) {
    for (struct thread **link = &threads; *link;) {
        struct thread *thread = *link;
        if (step && !clash(step, thread->step)) {
            link = &thread->next;
            continue;
        }
        UNLOCKED(pthread_join(thread->id, NULL));
        *link = thread->next;
        free(thread);
    }
}

void do_join(const struct step *step) { join_steps(NULL); }

void begin_step(const struct step *step) {
    join_steps(step);
    if (!step->is_spawned) {
        start_clock();
        perform(step);
        return;
    }
    struct thread *thread = allocate(sizeof *thread);
    *thread = (struct thread){.next = threads, .step = step};
    require(pthread_create(&thread->id, NULL, run, (void *)step), "pthread_create");
    threads = thread;
}
