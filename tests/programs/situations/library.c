#include "bug.h"

int entry(const unsigned char *data, size_t size) { return parse(data, size); }
