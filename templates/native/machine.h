/* What the scheduler needs of a processor, and C does not give. */
typedef unsigned long u64;
/* With no groups, a kernel whose work varies returns its units and its tiles, 32 bits each, and any other -1.
   If `first` is then set, it is the address of an Outlook, which a kernel may fill. */
typedef u64 Kernel(char *const *arguments, u64 first, u64 end, u64 groups);

#if defined(__x86_64__)
#define WINDOWS __attribute__((ms_abi))
#define relax() __builtin_ia32_pause()
#define ticks() __builtin_ia32_rdtsc()
/* The clock's rate is not told, and lies between 1 and 6 GHz. */
#define ticks_in(microseconds) ((microseconds) * 1000)
#define DEFAULT_FLOAT_MODE 0x1F80
#define float_mode() __builtin_ia32_stmxcsr()
#define set_float_mode(mode) __builtin_ia32_ldmxcsr(mode)

__attribute__((naked)) static u64 call_on_stack(
    char *const *arguments, u64 first, u64 end, u64 groups, Kernel *kernel, char *stack) {
  __asm__("push %rbp; mov %rsp, %rbp; mov %r9, %rsp; call *%r8; leave; ret");
}
#else
#define WINDOWS
#define relax() __builtin_arm_isb(15) /* `yield` takes no time on most cores */
#define ticks() __builtin_arm_rsr64("cntvct_el0")
#define ticks_in(microseconds) ((microseconds) * (__builtin_arm_rsr64("cntfrq_el0") / 1000) / 1000)
#define DEFAULT_FLOAT_MODE 0
#define float_mode() __builtin_arm_rsr64("fpcr")
#define set_float_mode(mode) __builtin_arm_wsr64("fpcr", mode)

__attribute__((naked)) static u64 call_on_stack(
    char *const *arguments, u64 first, u64 end, u64 groups, Kernel *kernel, char *stack) {
  __asm__("stp x29, x30, [sp, #-16]!; mov x29, sp; mov sp, x5; blr x4; mov sp, x29; ldp x29, x30, [sp], #16; ret");
}
#endif

/* The compiler calls these for large private arrays. */
void *memcpy(void *restrict target, const void *restrict source, u64 size) {
  for (u64 at = 0; at < size; at++) ((char *)target)[at] = ((const char *)source)[at];
  return target;
}

void *memset(void *target, int value, u64 size) {
  for (u64 at = 0; at < size; at++) ((char *)target)[at] = value;
  return target;
}
