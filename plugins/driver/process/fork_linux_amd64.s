//go:build !purego

#include "textflag.h"

#define SYS_clone 56
#define VFORK 0x4111 // CLONE_VFORK | CLONE_VM | SIGCHLD

// func rawFork(flags uintptr) (pid uintptr, errno syscall.Errno)
//
// The child's calls overwrite the stack below the caller's frame, so the return
// address waits in a register.
TEXT ·rawFork(SB),NOSPLIT|NOFRAME,$0-24
	MOVQ	flags+0(FP), DI
	ORQ	$VFORK, DI
	XORL	SI, SI // no new stack; the flags leave the other arguments unread
	MOVL	$SYS_clone, AX
	POPQ	DX
	SYSCALL
	PUSHQ	DX
	XORL	CX, CX
	TESTQ	AX, AX
	JGE	done
	SUBQ	AX, CX
	XORL	AX, AX
done:
	MOVQ	AX, pid+8(FP)
	MOVQ	CX, errno+16(FP)
	RET
