; The host's part of a call, as a Python builtin that lets go of the GIL:
;   run(words: list, sizes: tuple, stream, stamp=0, state=0, workspace=0) -> status
; In Python, these few steps would take as long as the driver's launch. launcher.py lays out the tables.
;
; Each call works on its own copy of the plan's frame, on the stack, so threads need no lock.

; cuCtxGetId, the wanted context's id, the frame, its count of words, the patches, the offset of the steps in the frame
%Tables = type { ptr, i64, ptr, i64, ptr, i64 }
; Adds given[index] to the 64 bits at an offset in the frame. A negative offset ends the list.
%Patch = type { i64, i64 }
; A driver function and its arguments. A null function ends the list.
%Step = type { ptr, i64, i64, i64, i64 }

declare ptr @PyLong_AsVoidPtr(ptr)
declare i64 @PyLong_AsUnsignedLongLongMask(ptr)
declare ptr @PyLong_FromLong(i64)
declare i64 @PyList_Size(ptr)
declare ptr @PyList_GetItem(ptr, i64)
declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @memcpy(ptr, ptr, i64)

define internal void @apply_patches(ptr %patches, ptr %frame, ptr %given) {
start:
  br label %test
test:
  %at = phi ptr [ %patches, %start ], [ %next, %write ]
  %patch = load %Patch, ptr %at
  %offset = extractvalue %Patch %patch, 0
  %is_end = icmp slt i64 %offset, 0
  br i1 %is_end, label %end, label %write
write:
  %index = extractvalue %Patch %patch, 1
  %source = getelementptr i64, ptr %given, i64 %index
  %cell = getelementptr i8, ptr %frame, i64 %offset
  %addend = load i64, ptr %source
  %before = load i64, ptr %cell, align 4
  %after = add i64 %before, %addend
  store i64 %after, ptr %cell, align 4
  %next = getelementptr %Patch, ptr %at, i64 1
  br label %test
end:
  ret void
}

; Stops at the first step that fails, and gives its status.
define internal i32 @take_steps(ptr %steps) {
start:
  br label %test
test:
  %at = phi ptr [ %steps, %start ], [ %next, %take ]
  %step = load %Step, ptr %at
  %function = extractvalue %Step %step, 0
  %is_end = icmp eq ptr %function, null
  br i1 %is_end, label %end, label %take
take:
  %a = extractvalue %Step %step, 1
  %b = extractvalue %Step %step, 2
  %c = extractvalue %Step %step, 3
  %d = extractvalue %Step %step, 4
  %status = call i32 %function(i64 %a, i64 %b, i64 %c, i64 %d)
  %next = getelementptr %Step, ptr %at, i64 1
  %is_ok = icmp eq i32 %status, 0
  br i1 %is_ok, label %test, label %failed
failed:
  ret i32 %status
end:
  ret i32 0
}

; Gives -1, and does nothing, unless the wanted context is current. given[0] becomes the frame's own address.
define internal i32 @launch(ptr %address, ptr %given) {
start:
  %id_cell = alloca i64
  %tables = load %Tables, ptr %address
  %get_id = extractvalue %Tables %tables, 0
  %wanted = extractvalue %Tables %tables, 1
  store i64 -1, ptr %id_cell
  call i32 %get_id(ptr null, ptr %id_cell)
  %current = load i64, ptr %id_cell
  %is_current = icmp eq i64 %current, %wanted
  br i1 %is_current, label %go, label %elsewhere
go:
  %template = extractvalue %Tables %tables, 2
  %words = extractvalue %Tables %tables, 3
  %patches = extractvalue %Tables %tables, 4
  %steps_offset = extractvalue %Tables %tables, 5
  %frame = alloca i64, i64 %words
  %bytes = mul i64 %words, 8
  call ptr @memcpy(ptr %frame, ptr %template, i64 %bytes)
  store ptr %frame, ptr %given
  call void @apply_patches(ptr %patches, ptr %frame, ptr %given)
  %steps = getelementptr i8, ptr %frame, i64 %steps_offset
  %status = call i32 @take_steps(ptr %steps)
  ret i32 %status
elsewhere:
  ret i32 -1
}

; Writes the first %count ints of a list or a tuple to %target. %get_item is the container's own.
define internal void @read_ints(ptr %container, ptr %get_item, i64 %count, ptr %target) {
start:
  br label %test
test:
  %index = phi i64 [ 0, %start ], [ %next, %read ]
  %has_more = icmp slt i64 %index, %count
  br i1 %has_more, label %read, label %end
read:
  %object = call ptr %get_item(ptr %container, i64 %index)
  %value = call i64 @PyLong_AsUnsignedLongLongMask(ptr %object)
  %cell = getelementptr i64, ptr %target, i64 %index
  store i64 %value, ptr %cell
  %next = add i64 %index, 1
  br label %test
end:
  ret void
}

define internal ptr @get_argument(ptr %arguments, i64 %index) {
  %cell = getelementptr ptr, ptr %arguments, i64 %index
  %object = load ptr, ptr %cell
  ret ptr %object
}

; METH_FASTCALL, with three to six arguments. %self is the tables' address.
; `given` is the frame's address, the stream, the stamp, the state, the workspace, the words and the sizes.
define ptr @run(ptr %self, ptr %arguments, i64 %count) {
start:
  %tables = call ptr @PyLong_AsVoidPtr(ptr %self)
  %words = call ptr @get_argument(ptr %arguments, i64 0)
  %sizes = call ptr @get_argument(ptr %arguments, i64 1)
  %word_count = call i64 @PyList_Size(ptr %words)
  %size_count = call i64 @PyTuple_Size(ptr %sizes)
  %either_count = or i64 %word_count, %size_count
  %has_wrong_type = icmp slt i64 %either_count, 0
  br i1 %has_wrong_type, label %raise, label %go
go:
  %before_sizes = add i64 %word_count, 5
  %room = add i64 %before_sizes, %size_count
  %given = alloca i64, i64 %room
  store [5 x i64] zeroinitializer, ptr %given
  %numbers = getelementptr ptr, ptr %arguments, i64 2
  %number_count = sub i64 %count, 2
  %given_numbers = getelementptr i64, ptr %given, i64 1
  %given_words = getelementptr i64, ptr %given, i64 5
  %given_sizes = getelementptr i64, ptr %given, i64 %before_sizes
  call void @read_ints(ptr %numbers, ptr @get_argument, i64 %number_count, ptr %given_numbers)
  call void @read_ints(ptr %words, ptr @PyList_GetItem, i64 %word_count, ptr %given_words)
  call void @read_ints(ptr %sizes, ptr @PyTuple_GetItem, i64 %size_count, ptr %given_sizes)
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 @launch(ptr %tables, ptr %given)
  call void @PyEval_RestoreThread(ptr %thread)
  %wide = sext i32 %status to i64
  %result = call ptr @PyLong_FromLong(i64 %wide)
  ret ptr %result
raise:
  ret ptr null
}
