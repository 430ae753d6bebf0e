//! A service that combines the updates of several tenants at once, with one runtime and a prepared plan for each.

use std::{collections::HashMap, thread, time::Duration};

use aggplan::{DType, Error, ErrorKind, Job, PreparedPlan, Runtime, Source};

/// What one client sends.
struct Update {
    client: String,
    values: Vec<f32>,
}

#[derive(Debug, PartialEq)]
enum Reply {
    Model {
        values: Vec<f32>,
        left_out: Vec<String>,
    },
    /// As HTTP's 503.
    TryLater,
    /// As HTTP's 400.
    Refused(String),
}

struct Service {
    runtime: Runtime,
    plans: HashMap<String, PreparedPlan>,
}

impl Service {
    fn new() -> aggplan::Result<Self> {
        Ok(Self { runtime: Runtime::builder().memory(64 << 20).build()?, plans: HashMap::new() })
    }

    /// Plans a tenant's rule before any update has come, for a model of so many values.
    fn add_tenant(&mut self, name: &str, rule: Job<'_>, size: usize) -> aggplan::Result<()> {
        let updates = Source::described_checkpoints(10, &[("", DType::F32, &[size])])?;
        let job = rule
            .input("X", updates)
            .named(name)
            .memory_cap(16 << 20)
            .max_wait(Duration::from_secs(30));
        self.plans.insert(name.into(), self.runtime.prepare(&job)?);
        Ok(())
    }

    /// Combines the updates of one request, without those of bad clients. Any thread may call it.
    fn combine(&self, tenant: &str, mut updates: Vec<Update>) -> Reply {
        let Some(plan) = self.plans.get(tenant) else {
            return Reply::Refused(format!("there is no tenant {tenant}"));
        };
        let mut left_out = Vec::new();
        loop {
            let error = match run(plan, &updates) {
                Ok(values) => return Reply::Model { values, left_out },
                Err(error) => error,
            };
            match (error.kind(), error.diagnostic().row()) {
                (ErrorKind::Row, Some(row)) => left_out.push(updates.remove(row as usize).client),
                (ErrorKind::Timeout, _) => return Reply::TryLater,
                _ => return Reply::Refused(error.to_string()),
            }
        }
    }
}

fn run(plan: &PreparedPlan, updates: &[Update]) -> Result<Vec<f32>, Error> {
    let rows = Source::rows(updates.iter().map(|update| &update.values));
    let rows = rows.with_row_names(updates.iter().map(|update| &update.client))?;
    Ok(plan.run([("X", rows)])?.values("result")?.to_vec())
}

/// Client `i` sends `i` in each place.
fn updates(clients: u16, size: usize) -> Vec<Update> {
    let update = |i| Update { client: format!("client {i}"), values: vec![f32::from(i); size] };
    (0..clients).map(update).collect()
}

fn two_tenants() -> aggplan::Result<Service> {
    let mut service = Service::new()?;
    service.add_tenant("keyboard", Job::recipe("mean")?, 4)?;
    service.add_tenant("clinics", Job::recipe("krum")?.param("faulty", 1), 50_000)?;
    Ok(service)
}

fn main() -> aggplan::Result<()> {
    let service = &two_tenants()?;
    thread::scope(|scope| {
        for (tenant, size) in [("keyboard", 4), ("clinics", 50_000)] {
            scope.spawn(move || {
                for clients in [3, 8, 9] {
                    let mut request = updates(clients, size);
                    request[1].values[0] = f32::NAN;
                    match service.combine(tenant, request) {
                        Reply::Model { values, left_out } => {
                            println!("{tenant}: {} without {left_out:?}", values[0])
                        }
                        other => println!("{tenant}: {other:?}"),
                    }
                }
            });
        }
    });
    println!("{:?}", service.runtime.status());
    Ok(())
}

#[test]
fn tenants_are_served_at_once_and_bad_clients_are_left_out() {
    let service = &two_tenants().unwrap();
    thread::scope(|scope| {
        for clients in 6..14 {
            scope.spawn(move || {
                let mut request = updates(clients + 2, 4);
                request[usize::from(clients)].values.pop();
                request[usize::from(clients) + 1].values[2] = f32::INFINITY;
                let values = vec![f32::from(clients - 1) / 2.0; 4];
                let left_out = [clients, clients + 1].map(|i| format!("client {i}")).into();
                assert_eq!(service.combine("keyboard", request), Reply::Model { values, left_out });
                let reply = service.combine("clinics", updates(clients, 50_000));
                assert!(matches!(reply, Reply::Model { .. }), "{reply:?}");
            });
        }
    });
    let too_few = service.combine("clinics", updates(2, 50_000));
    assert!(matches!(too_few, Reply::Refused(_)), "{too_few:?}");
    assert_eq!(service.runtime.status().reserved_bytes, 0);
}
