/* Built on the host, with a library of its own and one of the host's that no guest has. */
#include <stdio.h>

const char *greeting(void);
/* apt's, which every host has. */
extern const char *pkgVersion;

int main(void) {
    printf("%s, with apt %s\n", greeting(), pkgVersion);
    return 0;
}
