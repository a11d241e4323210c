/* Connects once to port 7174 of an address, and prints the outcome with the length of its private
 * data. */
#include <rdma/rdma_cma.h>
#include <stdio.h>

int main(int argc, char **argv) {
    struct rdma_addrinfo *to;
    struct rdma_cm_id *id;
    struct ibv_qp_init_attr qp = {.cap = {1, 1, 1, 1}};
    if (argc < 2 || rdma_getaddrinfo(argv[1], "7174", NULL, &to) ||
        rdma_create_ep(&id, to, NULL, &qp)) {
        perror("set-up");
        return 2;
    }
    rdma_connect(id, NULL);
    printf("%s %d with %d bytes\n", rdma_event_str(id->event->event), id->event->status,
           id->event->param.conn.private_data_len);
    return 0;
}
