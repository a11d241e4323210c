/* churn ADDRESS COUNT: makes and tears down connections to port 7174, several at a time. */
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 8 };

static struct rdma_addrinfo *server;
static atomic_int left, connected;

/* A connection ends in one of two ways: in order, or with its QP destroyed under it. */
static void *churn(void *unused) {
    for (int serial; (serial = left--) > 0;) {
        struct ibv_qp_init_attr attributes = {.qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}};
        struct rdma_cm_id *id;
        if (rdma_create_ep(&id, server, NULL, &attributes))
            continue;
        if (!rdma_connect(id, NULL)) {
            connected++;
            if (serial % 4)
                rdma_disconnect(id);
        }
        rdma_destroy_ep(id);
    }
    return unused;
}

int main(int argc, char **argv) {
    struct rdma_addrinfo hints = {.ai_port_space = RDMA_PS_TCP};
    if (argc != 3 || rdma_getaddrinfo(argv[1], "7174", &hints, &server)) {
        fputs("usage: churn ADDRESS COUNT\n", stderr);
        return 2;
    }
    int count = left = atoi(argv[2]);
    pthread_t threads[THREADS];
    for (int index = 0; index < THREADS; index++)
        if (pthread_create(&threads[index], NULL, churn, NULL))
            return 1;
    for (int index = 0; index < THREADS; index++)
        pthread_join(threads[index], NULL);
    printf("%d attempts: %d connected\n", count, connected);
    return 0;
}
