//! What a pickle describes, as inert values. A class is only a name, and a call only its arguments.
//!
//! Objects refer to each other by their places in one list, so no depth or cycle makes anything recurse.

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Value {
    None,
    Bool(bool),
    Int(i64),
    /// One that no tensor depends on, such as a float or a long text.
    Skipped,
    /// Its place in [`Pickle::objects`].
    Object(u32),
}

pub(super) enum Object {
    Text(Box<str>),
    /// A class or a function by its full name, such as `torch.FloatStorage`.
    Global(Box<str>),
    /// A tuple, a list or a set.
    Sequence(Vec<Value>),
    /// Keys and values by turns.
    Dict(Vec<Value>),
    Call(Box<Call>),
    /// What is stored outside the pickle, by its id.
    Persistent(Value),
}

/// A call that is never made.
pub(super) struct Call {
    pub callee: Value,
    pub arguments: Value,
    /// The keys and values that are then set in its result, by turns.
    pub items: Vec<Value>,
}

pub(super) struct Pickle {
    pub objects: Vec<Object>,
    pub root: Value,
}

impl Pickle {
    pub fn object(&self, value: Value) -> Option<&Object> {
        if let Value::Object(at) = value { self.objects.get(at as usize) } else { None }
    }

    pub fn text(&self, value: Value) -> Option<&str> {
        if let Object::Text(text) = self.object(value)? { Some(text) } else { None }
    }

    pub fn global(&self, value: Value) -> Option<&str> {
        if let Object::Global(name) = self.object(value)? { Some(name) } else { None }
    }

    pub fn sequence(&self, value: Value) -> Option<&[Value]> {
        if let Object::Sequence(values) = self.object(value)? { Some(values) } else { None }
    }

    /// The name of what is called, and its arguments.
    pub fn call(&self, value: Value) -> Option<(&str, &[Value])> {
        let Object::Call(call) = self.object(value)? else { return None };
        Some((self.global(call.callee)?, self.sequence(call.arguments)?))
    }

    /// The keys and values of a dict, or of any object that is filled like one.
    pub fn items(&self, value: Value) -> Option<impl Iterator<Item = [Value; 2]>> {
        let (by_turns, pairs): (&[Value], &[Value]) = match (self.object(value)?, self.call(value))
        {
            (Object::Dict(items), _) => (items, &[]),
            // Python 2 passed the pairs as an argument.
            (Object::Call(call), Some(("collections.OrderedDict", arguments))) => {
                let pairs = arguments.first().and_then(|&pairs| self.sequence(pairs));
                (&call.items, pairs.unwrap_or_default())
            }
            (Object::Call(call), _) if !call.items.is_empty() => (&call.items, &[]),
            _ => return None,
        };
        let pair = |&pair| self.sequence(pair)?.try_into().ok();
        let pairs = pairs.iter().map(move |it| pair(it).unwrap_or([Value::Skipped; 2]));
        Some(pairs.chain(by_turns.as_chunks().0.iter().copied()))
    }
}

impl Value {
    /// A length, an offset or a stride.
    pub fn count(self) -> Option<u64> {
        if let Self::Int(number) = self { number.try_into().ok() } else { None }
    }
}
