/* Code that can be copied, but that needs more than the calling convention says. */
#include "routines.h"

/* No table leads to its case, which needs r11. */
BEGIN(computed)
  mov %rdi, %r11
  lea computed(%rip), %rax
  add $1f - computed, %rax
  mov %rdi, -8(%rsp)
  jmp *%rax
1:
  lea 1(%r11), %rax
  cmp $100, %rax
  jb 2f
  neg %rax
2:
  ret
END(computed)

BEGIN(by_thunk)
  lea computed(%rip), %r11
  mov %rdi, -8(%rsp)
  call __x86_indirect_thunk_r11
  ret
END(by_thunk)

/* The table is named in one part and used in the other, and leads back to the first. */
BEGIN(split)
  lea .Lcases(%rip), %rdx
  and $1, %edi
  jmp split.cold
.Leven:
  cmp $1, %edi
  jb .Lodd
  inc %edi
.Lodd:
  lea 5(%rdi), %eax
  ret
END(split)

BEGIN(split.cold)
  movslq (%rdx, %rdi, 4), %rax
  add %rdx, %rax
  jmp *%rax
END(split.cold)

/* Without a shadow stack, rdssp leaves its register alone. */
BEGIN(shadow_stack)
  mov %rdi, %r11
  mov %rdi, -8(%rsp)
  rdsspq %r11
  mov %r11, %rax
  ret
END(shadow_stack)

BEGIN(translated)
  push %rbx
  lea .Lletters(%rip), %rbx
  mov %edi, %eax
  and $3, %eax
  xlat
  pop %rbx
  ret
END(translated)

.section .rodata
.Lcases: .long .Leven - .Lcases, .Lodd - .Lcases
.Lletters: .ascii "wxyz"

ROUTINES(computed, by_thunk, split, shadow_stack, translated)
