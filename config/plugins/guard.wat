;; A guard that refuses Shell commands that are hard to undo. wireward loads this file as it is:
;;
;;   [[plugins]]
;;   path = ".kimi/plugins/guard.wat"
;;
;; It looks for the phrases below in the call's JSON, so it catches accidents and not disguises.
(module
  (import "extism:host/env" "input_length" (func $input_length (result i64)))
  (import "extism:host/env" "input_load_u8" (func $input_byte (param i64) (result i32)))
  (import "extism:host/env" "alloc" (func $alloc (param i64) (result i64)))
  (import "extism:host/env" "store_u8" (func $store (param i64 i32)))
  (import "extism:host/env" "output_set" (func $output_set (param i64 i64)))
  (memory 1)

  ;; Every text ends at a zero byte, and the list of phrases at an empty one.
  (data (i32.const 0) "{\"name\":\"guard\",\"version\":\"1\"}")
  (data (i32.const 64) "{\"block\":false}")
  (data (i32.const 128) "{\"block\":true,\"reason\":\"This command is hard to undo. Ask the user to run it.\"}")
  (data (i32.const 256) "{\"event\":\"tool_call\",\"tool_name\":\"Shell\"")
  (data (i32.const 320)
    "rm -rf\00" "rm -fr\00" "push --force\00" "push -f\00" "reset --hard\00" "git clean -f\00"
    "mkfs\00" "of=/dev/sd\00" "| sh\"\00" "| bash\"\00")

  (func $length (param $text i32) (result i32)
    (local $end i32)
    (local.set $end (local.get $text))
    (loop $next
      (if (i32.load8_u (local.get $end))
        (then (local.set $end (i32.add (local.get $end) (i32.const 1))) (br $next))))
    (i32.sub (local.get $end) (local.get $text)))

  (func $answer (param $text i32) (result i32)
    (local $size i64) (local $block i64) (local $at i64)
    (local.set $size (i64.extend_i32_u (call $length (local.get $text))))
    (local.set $block (call $alloc (local.get $size)))
    (loop $next
      (call $store
        (i64.add (local.get $block) (local.get $at))
        (i32.load8_u (i32.add (local.get $text) (i32.wrap_i64 (local.get $at)))))
      (br_if $next (i64.lt_u (local.tee $at (i64.add (local.get $at) (i64.const 1))) (local.get $size))))
    (call $output_set (local.get $block) (local.get $size))
    (i32.const 0))

  ;; Whether the input has this text at this position.
  (func $stands_at (param $text i32) (param $at i64) (param $end i64) (result i32)
    (loop $next
      (if (i32.eqz (i32.load8_u (local.get $text))) (then (return (i32.const 1))))
      (if (i64.ge_u (local.get $at) (local.get $end)) (then (return (i32.const 0))))
      (if (i32.eq (i32.load8_u (local.get $text)) (call $input_byte (local.get $at)))
        (then
          (local.set $text (i32.add (local.get $text) (i32.const 1)))
          (local.set $at (i64.add (local.get $at) (i64.const 1)))
          (br $next))))
    (i32.const 0))

  (func (export "init") (result i32) (call $answer (i32.const 0)))

  (func (export "on_tool_call") (result i32)
    (local $phrase i32) (local $at i64) (local $end i64)
    (local.set $end (call $input_length))
    (if (call $stands_at (i32.const 256) (i64.const 0) (local.get $end))
      (then
        (local.set $phrase (i32.const 320))
        (loop $phrases
          (local.set $at (i64.extend_i32_u (call $length (i32.const 256))))
          (loop $positions
            (if (call $stands_at (local.get $phrase) (local.get $at) (local.get $end))
              (then (return (call $answer (i32.const 128)))))
            (br_if $positions (i64.lt_u (local.tee $at (i64.add (local.get $at) (i64.const 1))) (local.get $end))))
          (local.set $phrase (i32.add (local.get $phrase) (i32.add (call $length (local.get $phrase)) (i32.const 1))))
          (br_if $phrases (i32.load8_u (local.get $phrase))))))
    (call $answer (i32.const 64))))
