#include "driver.h"

int look_up(const unsigned char *input, int *table);

static int run(const unsigned char *input, size_t size) { return (look_up(input, nowhere) + size) % 9; }
