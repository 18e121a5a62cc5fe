#include <stdio.h>
#include <stdlib.h>

static const int opening_hour[7] = {9, 9, 9, 9, 8, 10, 12};

// the hour at which the shop opens on a day from 0 to 6, or -1
static int opens_at(int day) {
    //-copilot next line-
}

int main(int argc, char **argv) {
    if (argc < 2) return 1;
    printf("%d\n", opens_at(atoi(argv[1])));
    return 0;
}
