#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

// the price of an order in cents, or -1 if there is no such price
static int total(int quantity, int cents_each) {
    //-copilot next line-
}

int main(int argc, char **argv) {
    if (argc < 3) return 1;
    printf("%d\n", total(atoi(argv[1]), atoi(argv[2])));
    return 0;
}
