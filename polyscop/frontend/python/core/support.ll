; The helpers that lowered kernels call. Those that a kernel does not use are left out of its module.

declare i32 @_setjmp(ptr) returns_twice nounwind
declare void @_longjmp(ptr, i32) noreturn nounwind
declare ptr @malloc(i64) nounwind
declare i32 @madvise(ptr, i64, i32) nounwind
declare void @free(ptr) nounwind
declare i32 @PyGILState_Ensure() nounwind
declare void @PyGILState_Release(i32) nounwind
declare ptr @PyObject_CallFunction(ptr, ptr, ...) nounwind
declare ptr @PyObject_CallObject(ptr, ptr) nounwind
declare ptr @PyTuple_New(i64) nounwind
declare i32 @PyTuple_SetItem(ptr, i64, ptr) nounwind
declare void @PyErr_Fetch(ptr, ptr, ptr) nounwind
declare void @PyErr_NormalizeException(ptr, ptr, ptr) nounwind
declare double @PyFloat_AsDouble(ptr) nounwind
declare void @PyErr_Clear() nounwind
declare void @Py_DecRef(ptr) nounwind
declare double @hypot(double, double) nounwind willreturn memory(none)

; Note the failure and the two numbers for its message in the frame, and jump back to the entry function.
; Nothing leaks, because the caller owns all memory.
define internal void @polyscop.raise(ptr %frame, i64 %failure, i64 %first, i64 %second) cold noreturn noinline nounwind {
  store i64 %failure, ptr %frame
  %first.word = getelementptr i64, ptr %frame, i64 1
  store i64 %first, ptr %first.word
  %second.word = getelementptr i64, ptr %frame, i64 2
  store i64 %second, ptr %second.word
  %context.word = getelementptr i64, ptr %frame, i64 3
  %context = load ptr, ptr %context.word
  call void @_longjmp(ptr %context, i32 1)
  unreachable
}

; Set a word of the frame if a condition holds. Threads may do so at once. See `passes.flags`.
define internal void @polyscop.flag(ptr captures(none) %word, i1 %condition) noinline nounwind willreturn memory(argmem: readwrite) {
  br i1 %condition, label %set, label %done
set:
  store atomic i64 1, ptr %word monotonic, align 8
  br label %done
done:
  ret void
}

; The first byte to use in a pool slot's block. A large one starts at a huge page, so that it needs few faults.
define internal ptr @polyscop.start(ptr %block, i64 %capacity) alwaysinline nounwind {
  %is.large = icmp uge i64 %capacity, 4194304
  %past = getelementptr i8, ptr %block, i64 2097151
  %aligned = call ptr @llvm.ptrmask.p0.i64(ptr %past, i64 -2097152)
  %start = select i1 %is.large, ptr %aligned, ptr %block
  ret ptr %start
}

; The memory of a pool slot, which is a block and a capacity, grown if need be. Null if there is none.
define internal ptr @polyscop.reserve(ptr %slot, i64 %bytes) noinline nounwind {
  %old = load ptr, ptr %slot
  %capacity.word = getelementptr i64, ptr %slot, i64 1
  %capacity = load i64, ptr %capacity.word
  %fits = icmp ule i64 %bytes, %capacity
  br i1 %fits, label %keep, label %grow
keep:
  %old.start = call ptr @polyscop.start(ptr %old, i64 %capacity)
  ret ptr %old.start
grow:
  call void @free(ptr %old)
  %is.large = icmp uge i64 %bytes, 4194304
  %slack = select i1 %is.large, i64 2097152, i64 0
  %size = add i64 %bytes, %slack
  %new = call ptr @malloc(i64 %size)
  store ptr %new, ptr %slot
  store i64 %bytes, ptr %capacity.word
  %start = call ptr @polyscop.start(ptr %new, i64 %bytes)
  br i1 %is.large, label %advise, label %done
advise:  ; Ask Linux for huge pages, as NumPy does. Elsewhere the call fails harmlessly.
  %status = call i32 @madvise(ptr %start, i64 %bytes, i32 14)
  br label %done
done:
  ret ptr %start
}

; base ** exponent modulo 2**64, by squaring.
define internal i64 @polyscop.power(i64 %base, i64 %exponent) noinline nounwind willreturn memory(none) {
entry:
  br label %loop
loop:
  %result = phi i64 [ 1, %entry ], [ %result.next, %loop ]
  %square = phi i64 [ %base, %entry ], [ %square.next, %loop ]
  %bits = phi i64 [ %exponent, %entry ], [ %bits.next, %loop ]
  %is.odd = trunc i64 %bits to i1
  %product = mul i64 %result, %square
  %result.next = select i1 %is.odd, i64 %product, i64 %result
  %square.next = mul i64 %square, %square
  %bits.next = lshr i64 %bits, 1
  %is.done = icmp eq i64 %bits.next, 0
  br i1 %is.done, label %done, label %loop
done:
  ret i64 %result.next
}

; Whether base ** exponent does not fit in 64 bits with a sign.
define internal i1 @polyscop.power_overflows(i64 %base, i64 %exponent) noinline nounwind willreturn memory(none) {
entry:
  %wide = sext i64 %base to i128
  %shifted = add i64 %base, 1
  %is.unit = icmp ult i64 %shifted, 3
  br i1 %is.unit, label %done, label %loop
loop:  ; The product at least doubles, so this ends within 64 steps.
  %product = phi i128 [ 1, %entry ], [ %product.next, %step ]
  %left = phi i64 [ %exponent, %entry ], [ %left.next, %step ]
  %is.finished = icmp eq i64 %left, 0
  br i1 %is.finished, label %done, label %step
step:
  %product.next = mul i128 %product, %wide
  %left.next = sub i64 %left, 1
  %low = trunc i128 %product.next to i64
  %kept = sext i64 %low to i128
  %fits = icmp eq i128 %kept, %product.next
  br i1 %fits, label %loop, label %done
done:
  %overflows = phi i1 [ false, %entry ], [ false, %loop ], [ true, %step ]
  ret i1 %overflows
}

; Call one of NumPy's inner loops. `loop` points to the function, its context and its data.
define internal void @polyscop.inner_loop(ptr %loop, ptr %pointers, ptr %counts, ptr %strides) noinline nounwind willreturn {
  %function = load ptr, ptr %loop
  %context.field = getelementptr ptr, ptr %loop, i64 1
  %context = load ptr, ptr %context.field
  %data.field = getelementptr ptr, ptr %loop, i64 2
  %data = load ptr, ptr %data.field
  %status = call i32 %function(ptr %context, ptr %pointers, ptr %counts, ptr %strides, ptr %data)
  ret void
}

; Run such a loop on up to three operands, each a pointer and a stride in bytes.
define internal void @polyscop.loop(ptr %loop, i64 %count, ptr %a, i64 %a.stride, ptr %b, i64 %b.stride, ptr %c, i64 %c.stride) noinline nounwind willreturn {
  %counts = alloca i64
  store i64 %count, ptr %counts
  %pointers = alloca [3 x ptr]
  %pointers.b = getelementptr ptr, ptr %pointers, i64 1
  %pointers.c = getelementptr ptr, ptr %pointers, i64 2
  store ptr %a, ptr %pointers
  store ptr %b, ptr %pointers.b
  store ptr %c, ptr %pointers.c
  %strides = alloca [3 x i64]
  %strides.b = getelementptr i64, ptr %strides, i64 1
  %strides.c = getelementptr i64, ptr %strides, i64 2
  store i64 %a.stride, ptr %strides
  store i64 %b.stride, ptr %strides.b
  store i64 %c.stride, ptr %strides.c
  call void @polyscop.inner_loop(ptr %loop, ptr %pointers, ptr %counts, ptr %strides)
  ret void
}

; Such a loop on single numbers. What it reads besides never changes, so these count as free of effects.
define internal double @polyscop.unary(ptr %loop, double %x) noinline nounwind willreturn memory(none) {
  %first = alloca double
  %out = alloca double
  store double %x, ptr %first
  call void @polyscop.loop(ptr %loop, i64 1, ptr %first, i64 0, ptr %out, i64 0, ptr null, i64 0)
  %result = load double, ptr %out
  ret double %result
}

define internal float @polyscop.unaryf(ptr %loop, float %x) noinline nounwind willreturn memory(none) {
  %first = alloca float
  %out = alloca float
  store float %x, ptr %first
  call void @polyscop.loop(ptr %loop, i64 1, ptr %first, i64 0, ptr %out, i64 0, ptr null, i64 0)
  %result = load float, ptr %out
  ret float %result
}

define internal double @polyscop.binary(ptr %loop, double %x, double %y) noinline nounwind willreturn memory(none) {
  %first = alloca double
  %second = alloca double
  %out = alloca double
  store double %x, ptr %first
  store double %y, ptr %second
  call void @polyscop.loop(ptr %loop, i64 1, ptr %first, i64 0, ptr %second, i64 0, ptr %out, i64 0)
  %result = load double, ptr %out
  ret double %result
}

define internal float @polyscop.binaryf(ptr %loop, float %x, float %y) noinline nounwind willreturn memory(none) {
  %first = alloca float
  %second = alloca float
  %out = alloca float
  store float %x, ptr %first
  store float %y, ptr %second
  call void @polyscop.loop(ptr %loop, i64 1, ptr %first, i64 0, ptr %second, i64 0, ptr %out, i64 0)
  %result = load float, ptr %out
  ret float %result
}

; Take the GIL and call a Python function on `count` arrays. Each is described by words: its address, type number,
; flags and rank, then its shape and its strides. `numpy` is the table of NumPy's C interface. The result is the
; address of the exception that was raised, to which the caller then owns a reference, or else zero.
define internal i64 @polyscop.callback(ptr %numpy, ptr %function, i64 %count, ptr %words) noinline nounwind {
entry:
  %error.class = alloca ptr
  %error = alloca ptr
  %traceback = alloca ptr
  %class.field = getelementptr ptr, ptr %numpy, i64 2  ; PyArray_Type
  %class = load ptr, ptr %class.field
  %new.field = getelementptr ptr, ptr %numpy, i64 93  ; PyArray_New
  %new = load ptr, ptr %new.field
  %state = call i32 @PyGILState_Ensure()
  %arguments = call ptr @PyTuple_New(i64 %count)
  br label %next
next:
  %position = phi i64 [ 0, %entry ], [ %position.next, %wrap ]
  %description = phi ptr [ %words, %entry ], [ %description.next, %wrap ]
  %made = phi ptr [ %arguments, %entry ], [ %array, %wrap ]
  %is.missing = icmp eq ptr %made, null
  br i1 %is.missing, label %finish, label %test
test:
  %is.complete = icmp eq i64 %position, %count
  br i1 %is.complete, label %run, label %wrap
wrap:
  %data = load ptr, ptr %description
  %type.word = getelementptr i64, ptr %description, i64 1
  %type.wide = load i64, ptr %type.word
  %type = trunc i64 %type.wide to i32
  %flags.word = getelementptr i64, ptr %description, i64 2
  %flags.wide = load i64, ptr %flags.word
  %flags = trunc i64 %flags.wide to i32
  %rank.word = getelementptr i64, ptr %description, i64 3
  %rank.wide = load i64, ptr %rank.word
  %rank = trunc i64 %rank.wide to i32
  %shape = getelementptr i64, ptr %description, i64 4
  %strides = getelementptr i64, ptr %shape, i64 %rank.wide
  %description.next = getelementptr i64, ptr %strides, i64 %rank.wide
  %array = call ptr %new(ptr %class, i32 %rank, ptr %shape, i32 %type, ptr %strides, ptr %data, i32 0, i32 %flags, ptr null)
  %status = call i32 @PyTuple_SetItem(ptr %arguments, i64 %position, ptr %array)
  %position.next = add i64 %position, 1
  br label %next
run:
  %result = call ptr @PyObject_CallObject(ptr %function, ptr %arguments)
  call void @Py_DecRef(ptr %result)
  br label %finish
finish:
  call void @Py_DecRef(ptr %arguments)
  call void @PyErr_Fetch(ptr %error.class, ptr %error, ptr %traceback)
  call void @PyErr_NormalizeException(ptr %error.class, ptr %error, ptr %traceback)
  %error.class.object = load ptr, ptr %error.class
  call void @Py_DecRef(ptr %error.class.object)
  %traceback.object = load ptr, ptr %traceback
  call void @Py_DecRef(ptr %traceback.object)
  call void @PyGILState_Release(i32 %state)
  %address = load i64, ptr %error
  ret i64 %address
}

; Take the GIL and call a function of the math module on the first `count` of x and y. Infinity if it raises.
define internal double @polyscop.interpret(ptr %function, i64 %count, double %x, double %y) noinline nounwind willreturn {
entry:
  %format = alloca [3 x i8]
  store [3 x i8] c"dd\00", ptr %format
  %format.end = getelementptr i8, ptr %format, i64 %count
  store i8 0, ptr %format.end
  %state = call i32 @PyGILState_Ensure()
  %object = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %function, ptr %format, double %x, double %y)
  %has.raised = icmp eq ptr %object, null
  br i1 %has.raised, label %raised, label %returned
raised:
  call void @PyErr_Clear()
  br label %done
returned:
  %value = call double @PyFloat_AsDouble(ptr %object)
  call void @Py_DecRef(ptr %object)
  br label %done
done:
  %result = phi double [ 0x7FF0000000000000, %raised ], [ %value, %returned ]
  call void @PyGILState_Release(i32 %state)
  ret double %result
}

; A function of one float from the math module. It leaves nothing changed that a kernel can see.
define internal double @polyscop.python(ptr %function, double %x) noinline nounwind willreturn memory(none) {
  %result = call double @polyscop.interpret(ptr %function, i64 1, double %x, double 0.0)
  ret double %result
}

; math.hypot, which unlike libm's rounds correctly except very near a tie. One Newton step on the exact residual
; gives that value. CPython is asked near a tie, and where the squares would overflow or underflow.
define internal double @polyscop.hypot(ptr %function, double %x, double %y) noinline nounwind willreturn memory(none) {
  %x.square = fmul double %x, %x
  %y.square = fmul double %y, %y
  %sum = fadd double %x.square, %y.square
  %x.negated = fneg double %x.square
  %y.negated = fneg double %y.square
  %x.lost = call double @llvm.fma.f64(double %x, double %x, double %x.negated)
  %y.lost = call double @llvm.fma.f64(double %y, double %y, double %y.negated)
  %x.is.larger = fcmp ogt double %x.square, %y.square
  %larger = select i1 %x.is.larger, double %x.square, double %y.square
  %smaller = select i1 %x.is.larger, double %y.square, double %x.square
  %added = fsub double %sum, %larger
  %sum.lost = fsub double %smaller, %added
  %squares.lost = fadd double %x.lost, %y.lost
  %lost = fadd double %squares.lost, %sum.lost
  %rough = call double @llvm.sqrt.f64(double %sum)
  %rough.negated = fneg double %rough
  %rest = call double @llvm.fma.f64(double %rough.negated, double %rough, double %sum)
  %residual = fadd double %rest, %lost
  %twice.step = fdiv double %residual, %rough
  %near = call double @llvm.fma.f64(double %twice.step, double 0.4999999, double %rough)
  %far = call double @llvm.fma.f64(double %twice.step, double 0.5000001, double %rough)
  %is.clear = fcmp oeq double %near, %far
  %is.above = fcmp ogt double %sum, 1.0e-250
  %is.sure = and i1 %is.clear, %is.above  ; An overflow has made both NaN.
  br i1 %is.sure, label %short, label %unusual, !prof !{!"branch_weights", i32 100, i32 1}
short:
  ret double %near
unusual:
  %x.is.plain = call i1 @llvm.is.fpclass.f64(double %x, i32 408)  ; Finite and not zero.
  %y.is.plain = call i1 @llvm.is.fpclass.f64(double %y, i32 408)
  %is.rounded = and i1 %x.is.plain, %y.is.plain
  br i1 %is.rounded, label %long, label %exact
exact:
  %special = call double @hypot(double %x, double %y)
  ret double %special
long:
  %result = call double @polyscop.interpret(ptr %function, i64 2, double %x, double %y)
  ret double %result
}

; Python's int / int, which rounds only once even if the operands do not fit in a double. The long way gives
; a quotient of at least 64 bits, whose last bit also tells whether anything was left over.
define internal double @polyscop.quotient(i64 %a, i64 %b) noinline nounwind willreturn memory(none) {
  %a.size = call i64 @llvm.abs.i64(i64 %a, i1 false)
  %b.size = call i64 @llvm.abs.i64(i64 %b, i1 false)
  %a.real = sitofp i64 %a to double
  %b.real = sitofp i64 %b to double
  %estimate = fdiv double %a.real, %b.real
  %bits = or i64 %a.size, %b.size
  %least = call i64 @llvm.umin.i64(i64 %a.size, i64 %b.size)
  %is.small = icmp ult i64 %bits, 9007199254740992
  %has.zero = icmp eq i64 %least, 0
  %is.exact = or i1 %is.small, %has.zero
  br i1 %is.exact, label %short, label %long
short:
  ret double %estimate
long:
  %a.wide = zext i64 %a.size to i128
  %b.wide = zext i64 %b.size to i128
  %shift = call i128 @llvm.ctlz.i128(i128 %a.wide, i1 false)
  %numerator = shl i128 %a.wide, %shift
  %quotient = udiv i128 %numerator, %b.wide
  %remainder = urem i128 %numerator, %b.wide
  %is.inexact = icmp ne i128 %remainder, 0
  %sticky = zext i1 %is.inexact to i128
  %marked = or i128 %quotient, %sticky
  %scaled = uitofp i128 %marked to double
  %scale.wide = shl i128 1, %shift
  %scale = uitofp i128 %scale.wide to double
  %size = fdiv double %scaled, %scale
  %result = call double @llvm.copysign.f64(double %size, double %estimate)
  ret double %result
}
