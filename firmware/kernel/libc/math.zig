//! The functions of math.h that the compiler has only in Zig's library. A kernel may define its own.
const math = @import("std").math;

fn Functions(comptime Real: type) type {
    return struct {
        pub fn pow(x: Real, y: Real) callconv(.c) Real {
            return @floatCast(math.pow(f64, x, y));
        }
        pub fn hypot(x: Real, y: Real) callconv(.c) Real {
            return math.hypot(x, y);
        }
        pub fn atan2(y: Real, x: Real) callconv(.c) Real {
            return math.atan2(y, x);
        }
        pub fn copysign(x: Real, sign: Real) callconv(.c) Real {
            return math.copysign(x, sign);
        }
        pub fn ldexp(x: Real, exponent: c_int) callconv(.c) Real {
            return math.ldexp(x, exponent);
        }
        pub fn frexp(x: Real, exponent: *c_int) callconv(.c) Real {
            const parts = math.frexp(x);
            exponent.* = if (math.isFinite(x)) parts.exponent else 0;
            return parts.significand;
        }
        pub fn rint(x: Real) callconv(.c) Real {
            // Numbers from here on are whole, so the sum rounds as all arithmetic does: ties go to even.
            const whole = 1 / math.floatEps(Real);
            return if (@abs(x) < whole) math.copysign(@abs(x) + whole - whole, x) else x;
        }
        pub const nearbyint = rint;
        pub fn lrint(x: Real) callconv(.c) c_long {
            return math.lossyCast(c_long, rint(x));
        }
        pub fn lround(x: Real) callconv(.c) c_long {
            return math.lossyCast(c_long, @round(x));
        }
        /// Zig's library lacks it. The terms of this series have one sign, so nothing cancels.
        pub fn erf(given: Real) callconv(.c) Real {
            if (@abs(given) > 6) return math.copysign(@as(Real, 1), given);
            const x: f64 = given;
            var sum, var term, var odd: f64 = .{ x, x, 3 };
            while (@abs(term) > @abs(sum) * math.floatEps(Real) / 16) : (odd += 2) {
                term *= 2 * x * x / odd;
                sum += term;
            }
            const result = sum * @exp(-x * x) * math.two_sqrtpi;
            return @floatCast(if (@abs(result) > 1) math.sign(result) else result);
        }
    };
}

fn unary(comptime Real: type, comptime name: []const u8) fn (Real) callconv(.c) Real {
    return struct {
        fn call(x: Real) callconv(.c) Real {
            return @field(math, name)(x);
        }
    }.call;
}

comptime {
    for (.{ f32, f64 }, .{ "f", "" }) |Real, suffix| {
        for (.{ "cbrt", "expm1", "log1p", "asin", "acos", "atan", "sinh", "cosh", "tanh" }) |name|
            @export(&unary(Real, name), .{ .name = name ++ suffix, .linkage = .weak });
        for (.{ "pow", "hypot", "atan2", "copysign", "ldexp", "frexp", "rint", "nearbyint", "lrint", "lround", "erf" }) |name|
            @export(&@field(Functions(Real), name), .{ .name = name ++ suffix, .linkage = .weak });
    }
}
