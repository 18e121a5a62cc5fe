/* The shared library of uses_library.c. */
int look_up(const unsigned char *input, int *table) {
  int total = 0;
  for (; *input; input++) total += *input == 'x' ? *table : *input > 'm'; /* x */
  return total;
}
