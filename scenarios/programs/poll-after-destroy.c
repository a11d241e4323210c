/*
 * Connects to a ucmatose server at ADDRESS, which sends at once. Once the mark `completing` is set,
 * one thread moves the QP to error and destroys it, while another polls its CQ.
 */
#include <arpa/inet.h>
#include <err.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { RECEIVES = 16, SIZE = 100 };

static char buffer[SIZE];
static atomic_bool done;

static void shell(const char *command) {
    if (system(command))
        errx(1, "`%s` failed", command);
}

/* A completion may outlive its QP, but no request may have two. */
static void *poll_until_done(void *cq) {
    int seen[RECEIVES] = {0}, count = 0;
    for (;;) {
        struct ibv_wc wc;
        int last = atomic_load(&done), got = ibv_poll_cq(cq, 1, &wc);
        if (got < 0 || (got && (wc.wr_id >= RECEIVES || seen[wc.wr_id]++)))
            errx(1, "a poll failed, or gave a completion that is none of ours");
        count += got;
        if (!got && last)
            break;
        if (!got)
            usleep(200);
    }
    printf("polled %d completions\n", count);
    return NULL;
}

int main(int argc, char **argv) {
    struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(7471)};
    if (argc != 2 || inet_pton(AF_INET, argv[1], &server.sin_addr) != 1)
        errx(2, "usage: poll-after-destroy ADDRESS");
    struct rdma_cm_id *id;
    if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) ||
        rdma_resolve_addr(id, NULL, (struct sockaddr *)&server, 2000) ||
        rdma_resolve_route(id, 2000))
        err(1, "cannot find the server");

    struct ibv_pd *pd = ibv_alloc_pd(id->verbs);
    struct ibv_cq *cq = ibv_create_cq(id->verbs, 2 * RECEIVES, NULL, NULL, 0);
    struct ibv_mr *mr = pd ? ibv_reg_mr(pd, buffer, SIZE, IBV_ACCESS_LOCAL_WRITE) : NULL;
    struct ibv_qp_init_attr attr = {
        .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {1, RECEIVES, 1, 1, 0}};
    if (!cq || !mr || rdma_create_qp(id, pd, &attr))
        err(1, "cannot make a QP");
    for (int i = 0; i < RECEIVES; i++) {
        struct ibv_sge sge = {(uintptr_t)buffer, SIZE, mr->lkey};
        struct ibv_recv_wr receive = {.wr_id = i, .sg_list = &sge, .num_sge = 1}, *bad;
        if (ibv_post_recv(id->qp, &receive, &bad))
            errx(1, "cannot post a receive");
    }
    pthread_t poller;
    struct rdma_conn_param param = {.responder_resources = 1, .initiator_depth = 1};
    if (pthread_create(&poller, NULL, poll_until_done, cq) || rdma_connect(id, &param))
        err(1, "cannot connect");

    shell("wait-mark completing");
    if (ibv_modify_qp(id->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE))
        errx(1, "cannot move the QP to error");
    rdma_destroy_qp(id);
    shell("mark destroyed");
    rdma_destroy_id(id);
    atomic_store(&done, 1);
    pthread_join(poller, NULL);
    if (ibv_destroy_cq(cq) || ibv_dereg_mr(mr) || ibv_dealloc_pd(pd))
        errx(1, "the CQ, the region or the PD is still busy");
    puts("everything is freed");
    return 0;
}
