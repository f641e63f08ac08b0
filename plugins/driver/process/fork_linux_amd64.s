//go:build !purego

#include "textflag.h"

#define SYS_vfork 58

// func rawFork() (pid uintptr, errno syscall.Errno)
//
// The child's calls overwrite the stack below the caller's frame, so the return
// address waits in a register.
TEXT ·rawFork(SB),NOSPLIT|NOFRAME,$0-16
	MOVL	$SYS_vfork, AX
	POPQ	DX
	SYSCALL
	PUSHQ	DX
	XORL	CX, CX
	TESTQ	AX, AX
	JGE	done
	SUBQ	AX, CX
	XORL	AX, AX
done:
	MOVQ	AX, pid+0(FP)
	MOVQ	CX, errno+8(FP)
	RET
