// RUN: AUTO: gfx950 auto constant_arguments
// AUTO: %[[ONE:.*]] = arith.constant 1 : i64
// AUTO: arith.muli %arg0, %[[ONE]]
tt.func public @strides(%row_stride: i64, %column_stride: i64 {amd_gather.is_one = 1 : i32}) {
  %product = arith.muli %row_stride, %column_stride : i64
  tt.return
}
