/* Code of which some runs in its original place. */
#include "routines.h"

BEGIN(falls_on)
  mov %rdi, %rax
  cmp $100, %rdi
  mov %rdi, -8(%rsp)
END(falls_on)
BEGIN(fallen_into)
  adc $0, %rax
  ret
END(fallen_into)

BEGIN(first_entry)
  neg %edi
BEGIN(second_entry)
  lea 3(%rdi), %eax
  add %eax, %eax
  ret
END(second_entry)
END(first_entry)

BEGIN(own_address)
  call 1f
1:
  pop %rax
  lea 1b(%rip), %rdx
  sub %rdx, %rax
  ret
END(own_address)

/* Its cold part has no symbol and reads the flags. Its loop starts within the first five bytes. */
BEGIN(stray)
  xor %eax, %eax
1:
  inc %eax
  cmp $100, %rdi
  jne 3f
2:
  cmp $3, %eax
  jb 1b
  ret
END(stray)
3:
  adc $0, %rdi
  lea (%rax, %rdi), %rdx
  and $1, %edx
  add %edx, %eax
  jmp 2b

/* In a position-independent program, the loader writes this address into the code. */
BEGIN(relocated)
  movabs $routines, %rax
  lea routines(%rip), %rdx
  sub %rdx, %rax
  ret
END(relocated)

ROUTINES(falls_on, first_entry, second_entry, own_address, stray, relocated)
