// The host's descriptor promises an aligned base, which stock's rewrite forgets.
// RUN: AUTO: gfx1250 auto place_marks descriptor_gathers
// AUTO: @gather(%{{.*}}: !tt.ptr<f16> {tt.divisibility = 16 : i32}
// AUTO-NOT: tt.descriptor_gather
// AUTO: tt.load
// AUTO: mark: gather

// RUN: EXPLICIT: gfx1250 explicit place_marks descriptor_gathers
// EXPLICIT: tt.descriptor_gather
// EXPLICIT-NOT: mark:

// A kernel that we go on to lower has no TDM instruction of stock's whose number we cannot tell.
// RUN: LOWERED: gfx1250 explicit descriptor_loads
// LOWERED-NOT: tt.descriptor_gather
// LOWERED: tt.load
tt.func public @gather(%table: !tt.tensordesc<1x32xf16>, %rows: tensor<8xi32>, %out: tensor<8x32x!tt.ptr<f16>>) {
  %zero = arith.constant 0 : i32
  %tile = tt.descriptor_gather %table[%rows, %zero] : (!tt.tensordesc<1x32xf16>, tensor<8xi32>, i32) -> tensor<8x32xf16>
  tt.store %out, %tile : tensor<8x32x!tt.ptr<f16>>
  tt.return
}
