/* Socket addresses. */
#include "verbs.h"
#include <netdb.h>
#include <stdio.h>

struct sockaddr *look_up(const struct value *endpoint) {
    char port[8];
    snprintf(port, sizeof port, "%u", (uint16_t)endpoint->number);
    const char *host = *endpoint->text ? endpoint->text : "0.0.0.0";
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    if (getaddrinfo(host, port, &hints, &found))
        fail("`%s` is neither an address nor a node's name", host);
    return found->ai_addr;
}

socklen_t size_of_address(const struct sockaddr *address) {
    return address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
}
