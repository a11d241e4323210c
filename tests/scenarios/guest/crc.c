/* Needs a package's header and library, a flag, and a second file. */
#include <stdio.h>
#include <zlib.h>

const char *greeting(void);

int main(void) {
    printf("%lx %d %s\n", crc32(0, (const Bytef *)"a", 1), FLAG, greeting());
    return 0;
}
