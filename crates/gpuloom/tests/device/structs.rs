use crate::{assert_close, refused, seeded, workspace};
use gpuloom::ErrorKind::Argument;
use gpuloom::{
    Array, ArrayView, DType, Field, InOutBuffer, OutputBuffer, ParallelTask, Scalar, StructType,
    Value, args,
};
use proptest::prelude::*;

#[repr(C, packed)]
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
struct Point {
    c: i8,
    b: [f64; 3],
    a: f32,
}
gpuloom::element!(Point { c, b, a });

const POINT: &str = "typedef struct { float a; float3 b; char c; } Point;
    struct uint_pair { uint first, second; };
    kernel void k(global Point *p, Point by, constant struct uint_pair *pairs) {
        global Point *mine = p + get_global_id(0);
        mine->a += by.a + pairs[get_global_id(0)].second;
        mine->b = mine->b.zyx + by.b;
        mine->c += by.c;
    }";

#[test]
fn a_rust_struct_is_moved_to_the_devices_layout_and_back() {
    let task = ParallelTask::new(POINT).unwrap();
    let mut points =
        [Point { a: 1.0, b: [1.0, 2.0, 3.0], c: 4 }, Point { a: 2.0, b: [5.0, 6.0, 7.0], c: -8 }];
    let by = Point { a: 0.5, b: [10.0, 20.0, 30.0], c: 1 };
    task.execute::<()>(2, args![InOutBuffer::new(&mut points), by, &[0, 100, 0, 200]]).unwrap();
    let expected = [
        Point { a: 101.5, b: [13.0, 22.0, 31.0], c: 5 },
        Point { a: 202.5, b: [17.0, 26.0, 35.0], c: -7 },
    ];
    assert_eq!(points, expected);

    let from_zeros: Array = task.execute(1, args![OutputBuffer::new(1), by, &[0, 0]]).unwrap();
    assert_eq!((from_zeros.to_vec::<Point>().unwrap(), from_zeros.dtype().size()), (vec![by], 48));
    let DType::Struct(layout) = task.program().dtype("Point").unwrap() else { panic!() };
    assert_eq!(layout.fields.iter().map(|field| field.offset).collect::<Vec<_>>(), [0, 16, 32]);
}

#[test]
fn fields_that_dont_match_are_named() {
    #[repr(C)]
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    struct Pair {
        first: f32,
        secnod: u32,
    }
    gpuloom::element!(Pair { first, secnod });
    let task = ParallelTask::new(POINT).unwrap();
    let good = Value::record([("a", Value::from(1)), ("b", [1, 2, 3].into()), ("c", 1.into())]);
    let call = |by: Value, pairs: ArrayView| {
        task.execute::<Array>(1, args![OutputBuffer::new(1), by, pairs])
    };
    let pairs = || ArrayView::from(&[0u32, 0]);
    refused(
        call(good.clone(), (&[Pair { first: 0.0, secnod: 0 }]).into()),
        Argument,
        &["did you mean `second`?"],
    );
    refused(call(good.clone(), (&[0u32; 3]).into()), Argument, &["doesn't divide by 2"]);
    refused(call(Value::record([("a", 1), ("c", 1)]), pairs()), Argument, &["no field `b`"]);
    let large = Value::List(vec![1.into(), [1, 2, 3].into(), 300.into()]);
    refused(call(large, pairs()), Argument, &["field `c` is `char`, given 300"]);
    refused(
        task.execute::<Array>(1, args![&[0f32; 5], good, OutputBuffer::new(2)]),
        Argument,
        &["structured"],
    );
}

#[test]
fn a_named_buffer_of_structs_is_filled_and_read() {
    let mut ws = workspace(POINT);
    ws.make_buffers([("pairs", 8000)]).unwrap();
    let one = Point { a: 1.0, b: [1.0, 2.0, 3.0], c: 4 };
    ws.create_buffer("p", 1000, <Point as gpuloom::Element>::dtype()).unwrap();
    refused(ws.launch("k", 1000, args![by = one]), Argument, &["fields have other types"]);
    ws.set("p", &[Point { c: 0, ..one }; 1000]).unwrap();
    ws.fill("p", one).unwrap();
    ws.launch("k", 1000, args![by = one]).unwrap();
    assert!(crate::contents::<Point>(&mut ws, "p") == [Point { a: 2.0, b: [4.0; 3], c: 8 }; 1000]);
    ws.fill("p", one).unwrap();
    assert!(crate::contents::<Point>(&mut ws, "p") == [one; 1000]);
}

/// A member of a random struct.
#[derive(Debug, Clone)]
enum Member {
    Number(Scalar, usize),
    Array(Box<Member>, usize),
    Struct { members: Vec<Member>, packed: bool },
}

fn members() -> impl Strategy<Value = Member> {
    use Scalar::*;
    let scalar = prop::sample::select(&[I8, U8, I16, U16, I32, U32, I64, U64, F32, F64][..]);
    let number = (scalar, prop::sample::select(&[1, 1, 1, 2, 3, 3, 4, 8][..]))
        .prop_map(|(s, n)| Member::Number(s, n));
    let of = |inner: BoxedStrategy<Member>| {
        (prop::collection::vec(inner, 1..5), prop::bool::weighted(0.3))
            .prop_map(|(members, packed)| Member::Struct { members, packed })
    };
    of(number
        .prop_recursive(2, 10, 3, move |inner| {
            prop_oneof![
                (inner.clone(), 1..4usize).prop_map(|(item, n)| Member::Array(item.into(), n)),
                of(inner)
            ]
        })
        .boxed())
}

impl Member {
    fn declare(&self, name: &str) -> String {
        match self {
            Member::Number(scalar, 1) => format!("{} {name}", scalar.opencl_name()),
            Member::Number(scalar, lanes) => format!("{}{lanes} {name}", scalar.opencl_name()),
            Member::Array(item, count) => item.declare(&format!("{name}[{count}]")),
            Member::Struct { members, packed } => {
                let body: String = members
                    .iter()
                    .enumerate()
                    .map(|(i, m)| m.declare(&format!("f{i}")) + "; ")
                    .collect();
                format!(
                    "struct {}{{ {body}}} {name}",
                    if *packed { "__attribute__((packed)) " } else { "" }
                )
            }
        }
    }

    /// The host's type: every number is an `int16`, and the fields are in reverse order. Adds an
    /// expression for each number, in the host's order.
    fn on_host(&self, path: &str, numbers: &mut Vec<String>) -> DType {
        let short = DType::Scalar(Scalar::I16);
        match self {
            Member::Number(_, 1) => {
                numbers.push(path.into());
                short
            }
            Member::Number(_, lanes) => {
                numbers.extend((0..*lanes).map(|lane| format!("{path}.s{lane}")));
                DType::Array(short.into(), *lanes)
            }
            Member::Array(item, count) => {
                let mut items: Vec<_> =
                    (0..*count).map(|i| item.on_host(&format!("{path}[{i}]"), numbers)).collect();
                DType::Array(items.remove(0).into(), *count)
            }
            Member::Struct { members, .. } => {
                let mut whole = StructType { name: String::new(), size: 0, fields: Vec::new() };
                for (i, member) in members.iter().enumerate().rev() {
                    let dtype = member.on_host(&format!("{path}.f{i}"), numbers);
                    let offset = whole.size;
                    whole.size = offset + dtype.size();
                    whole.fields.push(Field { name: format!("f{i}"), offset, dtype });
                }
                DType::Struct(whole.into())
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn every_field_arrives_where_the_kernel_reads_it(root in members()) {
        let mut numbers = Vec::new();
        let dtype = root.on_host("@", &mut numbers);
        let count = numbers.len();
        let reads = |whole: &str, first: usize| -> String {
            let read = |(i, number): (usize, &String)| format!("out[{}] = {};\n", first + i, number.replace('@', whole));
            numbers.iter().enumerate().map(read).collect()
        };
        let task = ParallelTask::new(&format!(
            "typedef {};\nkernel void k(global const S *all, S one, global double *out) {{\n{}{}}}",
            root.declare("S"), reads("all[1]", 0), reads("one", count)
        )).unwrap();

        let values: Vec<i16> = (0..2 * count as i16).map(|i| i % 127).collect();
        let view = |origin, shape: &[usize], strides: &[isize]| {
            ArrayView::strided(bytemuck::cast_slice(&values), origin, dtype.clone(), shape, strides).unwrap()
        };
        let (all, first) = (view(0, &[2], &[2 * count as isize]), view(0, &[], &[]));
        let out: Vec<f64> = task.execute(1, args![all, first, OutputBuffer::new(2 * count)]).unwrap();
        let expected: Vec<f64> = values[count..].iter().chain(&values[..count]).map(|&v| v.into()).collect();
        assert_close(&out, &expected, 0.0);
    }
}

#[test]
fn every_host_type_reaches_every_pointer_that_can_hold_it() {
    let numeric = || Scalar::all().filter(|&scalar| scalar != Scalar::Bool);
    let kernel = |scalar: Scalar| {
        let name = scalar.opencl_name();
        let read = if scalar == Scalar::F16 { "vload_half(i, x)" } else { "x[i]" };
        format!(
            "kernel void from_{name}(global const {name} *x, global double *out) {{ int i = get_global_id(0); out[i] = {read}; }}\n"
        )
    };
    let mut ws = workspace(&numeric().map(kernel).collect::<String>());
    ws.create_buffer("out", 100, Scalar::F64).unwrap();
    let values: Vec<u8> = (0..100).map(|i| i * 27 % 101).map(|v: u32| v as u8).collect();
    for (host, device) in numeric().flat_map(|host| numeric().map(move |device| (host, device))) {
        ws.create_buffer("typed", 100, host).and_then(|()| ws.upload("typed", &values, 0)).unwrap();
        let array = ws.download("typed").unwrap();
        ws.set("x", &array).unwrap();
        let launched = ws.launch(&format!("from_{}", device.opencl_name()), 100, args![]);
        assert_eq!(
            launched.is_err(),
            host.kind() == 'f' && device.kind() != 'f',
            "{host:?} to {device:?}"
        );
        if launched.is_ok() {
            assert_eq!(crate::contents::<u8>(&mut ws, "out"), values);
            assert_eq!(ws.download("x").unwrap().as_bytes(), array.as_bytes());
        }
    }
}
