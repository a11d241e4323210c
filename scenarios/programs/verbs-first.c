/*
 * Connects to ADDRESS, sets the mark `attached`, and waits to be killed.
 *
 * It opens the verbs device before the CM channel, so on Linux 3.10 it loses its QP before its
 * connection id when it dies. Today's rping and ucmatose open them the other way round.
 */
#include <arpa/inet.h>
#include <err.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(7174)};
    if (argc != 2 || inet_pton(AF_INET, argv[1], &server.sin_addr) != 1)
        errx(2, "usage: verbs-first ADDRESS");
    if (!rdma_get_devices(NULL))
        err(1, "cannot open the device");

    struct rdma_cm_id *id;
    struct ibv_qp_init_attr qp = {.qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}};
    if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) ||
        rdma_resolve_addr(id, NULL, (struct sockaddr *)&server, 2000) ||
        rdma_resolve_route(id, 2000) || rdma_create_qp(id, NULL, &qp) || rdma_connect(id, NULL))
        err(1, "cannot connect");
    if (system("mark attached"))
        errx(1, "cannot set the mark");
    pause();
    return 0;
}
