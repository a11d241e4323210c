/* Connects with a shared receive queue, moves the QP to error at the mark `cut`, and says what
 * comes back. */
#include <fcntl.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { RECEIVES = 16 };

int main(int argc, char **argv) {
    static char buffer[100];
    struct rdma_addrinfo *to;
    struct rdma_cm_id *id;
    struct ibv_srq_init_attr srq = {.attr = {RECEIVES, 1}};
    struct ibv_qp_init_attr qp = {.cap = {1, RECEIVES, 1, 1}, .qp_type = IBV_QPT_RC};
    if (argc != 2 || rdma_getaddrinfo(argv[1], "7471", NULL, &to) ||
        rdma_create_ep(&id, to, NULL, NULL) || rdma_create_srq(id, NULL, &srq) ||
        rdma_create_qp(id, NULL, &qp)) {
        perror("set-up");
        return 2;
    }
    struct ibv_mr *mr = rdma_reg_msgs(id, buffer, sizeof buffer);
    for (int i = 0; i < RECEIVES; i++)
        rdma_post_recv(id, NULL, buffer, sizeof buffer, mr);
    if (rdma_connect(id, NULL) || system("wait-mark cut"))
        return 2;
    struct ibv_qp_attr error = {.qp_state = IBV_QPS_ERR};
    ibv_modify_qp(id->qp, &error, IBV_QP_STATE);
    sleep(1);

    int received = 0, given_back = 0;
    struct ibv_wc wc;
    while (ibv_poll_cq(id->recv_cq, 1, &wc) == 1) {
        if (wc.status == IBV_WC_SUCCESS)
            received++;
        else
            given_back++;
    }
    printf("%d received, %d given back\n", received, given_back);
    struct ibv_async_event event;
    fcntl(id->verbs->async_fd, F_SETFL, O_NONBLOCK);
    printf("event: %s\n",
           ibv_get_async_event(id->verbs, &event) ? "none" : ibv_event_type_str(event.event_type));
    return 0;
}
