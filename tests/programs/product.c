/* Multiplies a number from its input without asking whether the product fits. */
#include <stdio.h>

static int total(int quantity, int price) {
  return quantity * price; /* crash */
}

int main(int argc, char **argv) {
  int quantity = 0;
  if (fscanf(argc > 1 ? fopen(argv[1], "rb") : stdin, "%d", &quantity) != 1)
    return 1;
  printf("%d\n", total(quantity, 250));
  return 0;
}
