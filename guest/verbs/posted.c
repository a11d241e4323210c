/* The list of the requests that have been posted. */
#include "verbs.h"

struct request *requests;
size_t request_count;

bool is_due(const struct request *request) {
    return request->is_signalled && !request->has_completed && !request->is_abandoned;
}

void abandon_requests(const struct object *owner) {
    for (size_t index = 0; index < request_count; index++)
        requests[index].is_abandoned |= requests[index].owner == owner;
}

void release_buffers(const struct object *owner) {
    for (struct request *request = requests; request < requests + request_count; request++) {
        if (request->owner == owner && request->buffer) {
            require(ibv_dereg_mr(request->buffer), "ibv_dereg_mr");
            request->buffer = NULL;
        }
    }
}
