/* For the assembly files that routines.c is linked with. */
#define BEGIN(name) .text; .type name, @function; name:
#define END(name) .size name, . - name
#define ROUTINES(...) \
  .section .note.GNU-stack, "", @progbits; .data; .globl routines; routines: .quad __VA_ARGS__, 0
