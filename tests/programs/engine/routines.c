/* Calls, through pointers, the routines of the assembly file that it is linked with. */
#include "driver.h"

extern long (*const routines[])(long);

/* As the compilers' own, it has a symbol and no lines. */
__asm__(".pushsection .text.thunk, \"ax\"\n.globl __x86_indirect_thunk_r11\n"
        ".type __x86_indirect_thunk_r11, @function\n__x86_indirect_thunk_r11: jmp *%r11\n"
        ".size __x86_indirect_thunk_r11, . - __x86_indirect_thunk_r11\n.popsection");

static int run(const unsigned char *input, size_t size) {
  for (size_t i = 0; i < size; i++)
    for (size_t n = 0; routines[n]; n++) printf("%zu %ld\n", n, routines[n](input[i]));
  return 0;
}
