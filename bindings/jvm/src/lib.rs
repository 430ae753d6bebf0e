//! The native methods of `aggplan.Plan` and `aggplan.SharedRuntime`. Whatever goes wrong in one becomes an `AggplanException`.

#![expect(unsafe_code, reason = "the JVM finds each method by a name that must not be mangled")]

mod exception;
mod handles;
mod iterator;
mod plans;
mod wording;

use std::panic::{AssertUnwindSafe, catch_unwind};
use wording::in_calls;

use aggplan::{Examples, Outputs, Program, Tensor, command::Options};
use exception::{Failure, throw};
use iterator::JavaIterator;
use jni::{
    Env, EnvUnowned, JValue,
    errors::ThrowRuntimeExAndDefault,
    jni_sig, jni_str,
    objects::{JClass, JLongArray, JObject, JObjectArray, JString},
    sys::jlong,
};

fn entered<'l, T: Default>(
    env: &mut EnvUnowned<'l>,
    work: impl FnOnce(&mut Env<'l>) -> Result<T, Failure>,
) -> T {
    // A panic, as of the Parquet library at a damaged file, is thrown and need not be printed too.
    static SILENCE: std::sync::Once = std::sync::Once::new();
    SILENCE.call_once(|| std::panic::set_hook(Box::new(|_| {})));
    let outcome = env.with_env(|env| {
        let outcome = catch_unwind(AssertUnwindSafe(|| work(env)));
        let outcome = outcome.unwrap_or_else(|panic| Err(aggplan::Error::of_panic(&*panic).into()));
        outcome.or_else(|failure| throw(env, &failure).map(|()| T::default()))
    });
    outcome.resolve::<ThrowRuntimeExAndDefault>()
}

#[unsafe(no_mangle)]
extern "system" fn Java_aggplan_Plan_open<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    name: JString<'l>,
    source: JString<'l>,
    words: JObjectArray<'l, JString<'l>>,
    iterator: JObject<'l>,
    format: JString<'l>,
    runtime: jlong,
) -> jlong {
    entered(&mut env, |env| {
        // First, so that it is closed whatever fails.
        let records = if iterator.is_null() {
            None
        } else {
            let examples = Examples::new(JavaIterator::new(env, &iterator)?);
            Some(plans::Records { examples, format: format.try_to_string(env)? })
        };
        let program = if source.is_null() {
            aggplan::command::program(name.try_to_string(env)?)?
        } else {
            Program::parse(&source.try_to_string(env)?).map_err(aggplan::Error::from)?
        };
        Ok(plans::open(program, texts(env, &words)?, records, runtime)?)
    })
}

fn texts<'l>(
    env: &mut Env<'l>,
    array: &JObjectArray<'l, JString<'l>>,
) -> jni::errors::Result<Vec<String>> {
    let text = |at| env.with_local_frame(2, |env| array.get_element(env, at)?.try_to_string(env));
    (0..array.len(env)?).map(text).collect()
}

#[unsafe(no_mangle)]
extern "system" fn Java_aggplan_SharedRuntime_open<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    words: JObjectArray<'l, JString<'l>>,
) -> jlong {
    entered(&mut env, |env| {
        let options = Options::parse(texts(env, &words)?, in_calls)?;
        Ok(plans::RUNTIMES.add(options.runtime()?.build()?))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_aggplan_SharedRuntime_reserved<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    number: jlong,
) -> jlong {
    entered(&mut env, |_| Ok(plans::runtime(number)?.status().reserved_bytes as jlong))
}

#[unsafe(no_mangle)]
extern "system" fn Java_aggplan_SharedRuntime_free<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    number: jlong,
) {
    entered(&mut env, |_| {
        plans::RUNTIMES.remove(number);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_aggplan_Plan_explanation<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    number: jlong,
    format: JString<'l>,
    why: bool,
) -> JString<'l> {
    entered(&mut env, |env| {
        let open = plans::get(number)?;
        let format = aggplan::command::explain_format(&format.try_to_string(env)?)?;
        Ok(env.new_string(open.plan().explanation().format(format).why(why).to_string())?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_aggplan_Plan_execute<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    number: jlong,
    into: JObject<'l>,
) {
    entered(&mut env, |env| {
        let open = plans::get(number)?;
        let outputs = open.plan().run_with(&[&open.monitor])?;
        for warning in open.warnings.iter().chain(&outputs.report().warnings) {
            hand_text(env, &into, ["warning", "", warning])?;
        }
        Ok(hand_over(env, &into, &outputs)?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_aggplan_Plan_free<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    number: jlong,
) {
    entered(&mut env, |_| {
        plans::close(number);
        Ok(())
    })
}

fn hand_over(env: &mut Env<'_>, into: &JObject<'_>, outputs: &Outputs) -> jni::errors::Result<()> {
    hand_text(env, into, ["report", "", &outputs.report().to_json()])?;
    for column in
        outputs.iter().map(|it| it.columns()).find(|it| !it.is_empty()).unwrap_or_default()
    {
        hand_text(env, into, ["column", "", column])?;
    }
    if let Some(output) = outputs.iter().find(|it| !it.keys().is_empty()) {
        for (column, field) in output.keys().iter().enumerate() {
            for key in output.key_values(column) {
                let what = if key.is_some() { "key" } else { "null key" };
                let text = String::from_utf8_lossy(key.unwrap_or_default());
                hand_text(env, into, [what, field.name(), &text])?;
            }
        }
    }
    for output in outputs.iter() {
        for tensor in output.tensors() {
            hand_tensor(env, into, output.name(), tensor)?;
        }
    }
    Ok(())
}

/// What it is, its field and its text, as `Outputs.addText` takes them.
fn hand_text(
    env: &mut Env<'_>,
    into: &JObject<'_>,
    [what, field, text]: [&str; 3],
) -> jni::errors::Result<()> {
    env.with_local_frame(8, |env| {
        let texts = [env.new_string(what)?, env.new_string(field)?, env.new_string(text)?];
        let signature = jni_sig!("(Ljava/lang/String;Ljava/lang/String;Ljava/lang/String;)V");
        env.call_method(
            into,
            jni_str!("addText"),
            signature,
            &texts.each_ref().map(|it| JValue::Object(it)),
        )
        .map(drop)
    })
}

fn hand_tensor(
    env: &mut Env<'_>,
    into: &JObject<'_>,
    output: &str,
    tensor: &Tensor,
) -> jni::errors::Result<()> {
    env.with_local_frame(12, |env| {
        let output = env.new_string(output)?;
        let name = env.new_string(tensor.name())?;
        let dtype = env.new_string(tensor.dtype().name())?;
        let lengths: Vec<_> = tensor.shape().iter().map(|&length| length as jlong).collect();
        let shape = JLongArray::new(env, lengths.len())?;
        let bytes = env.byte_array_from_slice(tensor.bytes())?;
        shape.set_region(env, 0, &lengths)?;
        let signature = jni_sig!("(Ljava/lang/String;Ljava/lang/String;Ljava/lang/String;[J[B)V");
        let arguments: [&JObject<'_>; 5] = [&output, &name, &dtype, &shape, &bytes];
        env.call_method(into, jni_str!("addTensor"), signature, &arguments.map(JValue::Object))
            .map(drop)
    })
}
