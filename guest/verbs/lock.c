/*
 * One lock keeps all of this program's state. A step lets go of it only to wait, and for the calls
 * that are worth a race.
 */
#include "verbs.h"
#include <errno.h>
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void take_lock(void) {
    int error = errno;
    pthread_mutex_lock(&lock);
    errno = error;
}

void drop_lock(void) { pthread_mutex_unlock(&lock); }
