/* Flags that stay live across branches, stores and loads, where probes stand. */
#include "driver.h"

__attribute__((noinline)) static int order(long a, long b) {
  int result;
  __asm__("cmp %2, %1\n mov $0, %0\n je 1f\n mov $1, %0\n jg 1f\n mov $2, %0\n jo 1f\n"
          "mov $3, %0\n jb 1f\n mov $4, %0\n1: adc $0, %0"
          : "=&r"(result) : "r"(a), "r"(b) : "cc");
  return result;
}

__attribute__((noinline)) static unsigned long carries(unsigned long a, unsigned long count) {
  __asm__("stc\n jrcxz 2f\n1: adc %0, %0\n loop 1b\n2: adc $0, %0" : "+r"(a), "+c"(count) : : "cc");
  return a;
}

static int run(const unsigned char *input, size_t size) {
  unsigned __int128 sum = 0;
  for (size_t i = 0; i + 1 < size; i++) {
    long a = (long)((unsigned long)input[i] << 56), b = (long)((unsigned long)input[i + 1] << 56);
    sum += (unsigned __int128)(unsigned long)a * 3 + (unsigned long)b;
    printf("%d %lx %d\n", order(a, b), carries(a, input[i] % 5), a < b ? -1 : a > b);
  }
  return (int)(sum >> 64) % 7;
}
