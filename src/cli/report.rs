//! `report`: the money of a period, as a table, JSON or CSV.

use std::io::{self, Write};

use http::Method;

use super::{Context, Done, client::Client, output};
use crate::{
    domain::{
        books::{Date, Days, Figure},
        calendar::Zone,
        money::Currency,
        time::Time,
    },
    gateway::books::{By, Figures, MoneyReport, ReportQuery, statement},
    policy::yaml::read_zone,
};

pub const PARTIAL: &str = "This is partial: it leaves out calls that you may not see, such as those that were paid automatically. `sees`, under `roles` in the configuration, gives a role the whole.";

/// These have a column even if they are nothing.
const ALWAYS_SHOWN: [Figure; 3] = [
    Figure::Paid,
    Figure::PaidAutomatically,
    Figure::PaidAfterReview,
];

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tillkeeper report --from 2026-01-01 --to 2026-01-31 --timezone America/New_York --csv > january.csv\n\n\
    With TILLKEEPER_TOKEN it asks the running gateway, and has what that person may see. Without, it reads the store."
)]
pub struct Options {
    #[command(flatten)]
    period: Period,
    /// `day`, `action`, `agent`, `rule` or `approver`
    #[arg(long, default_value = "day")]
    by: By,
    /// Only this action, such as `refund`
    #[arg(long)]
    action: Option<String>,
    /// Only this agent's calls
    #[arg(long)]
    agent: Option<String>,
    /// Print CSV, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

/// Whole days, by when the money moved.
#[derive(clap::Args)]
pub struct Period {
    /// The first day, such as 2026-01-01. In a report, or with --to, the default is the first of the month
    #[arg(long, value_name = "DATE")]
    pub from: Option<Date>,
    /// The last day, which is included. The default is today
    #[arg(long, value_name = "DATE")]
    pub to: Option<Date>,
    /// Such as America/New_York. The default is that of the policy's `calendar`, or else UTC
    #[arg(long, value_name = "ZONE", value_parser = read_zone)]
    pub timezone: Option<Zone>,
}

impl Period {
    pub fn as_query(&self) -> [(&'static str, Option<String>); 3] {
        [
            ("from", self.from.map(|date| date.to_string())),
            ("to", self.to.map(|date| date.to_string())),
            ("timezone", self.timezone.map(|zone| zone.to_string())),
        ]
    }

    pub fn days(&self, usual_zone: Zone) -> Done<Days> {
        let zone = self.timezone.unwrap_or(usual_zone);
        Ok(Days::new(self.from, self.to, zone, Time::now())?)
    }
}

pub async fn run(context: &Context, options: Options) -> Done {
    let report = if Client::has_token() {
        from_gateway(context, &options).await?
    } else {
        from_store(context, &options).await?
    };
    if options.csv {
        if report.partial {
            output::remark(PARTIAL);
        }
        return Ok(io::stdout().write_all(&statement::write(&report)?)?);
    }
    context.show(&report, describe(&report))
}

async fn from_gateway(context: &Context, options: &Options) -> Done<MoneyReport> {
    let client = Client::new(context)?;
    let by = Some(options.by.to_string());
    let request = client
        .request(Method::GET, "/v1/report")
        .query(&options.period.as_query())
        .query(&[
            ("by", &by),
            ("action", &options.action),
            ("agent", &options.agent),
        ]);
    Ok(serde_json::from_str(
        &client.send(request).await?.to_string(),
    )?)
}

async fn from_store(context: &Context, options: &Options) -> Done<MoneyReport> {
    let config = context.load()?;
    let (store, policy) = context.store_and_policy(&config).await?;
    store.require_books()?;
    let query = ReportQuery {
        days: options.period.days(policy.own_zone())?,
        by: options.by,
        action: options.action.clone(),
        agent: options.agent.clone(),
    };
    let report = MoneyReport::read(&store, &config, &policy, None, &query).await;
    Ok(report.map_err(|refusal| refusal.message)?)
}

fn describe(report: &MoneyReport) -> String {
    let mut text = format!(
        "{} to {}, in {}.\n",
        report.from, report.to, report.timezone
    );
    if report.partial {
        text += &format!("{PARTIAL}\n");
    }
    if report.rows.is_empty() {
        return text + "There are no calls in this period.";
    }
    let is_shown =
        |figure: &Figure| ALWAYS_SHOWN.contains(figure) || report.total.get(*figure).calls > 0;
    let figures: Vec<_> = Figure::ALL.into_iter().filter(is_shown).collect();
    let mut headings = vec![report.by.to_string(), String::new()];
    headings.extend(
        figures
            .iter()
            .map(|figure| figure.name().replace("paid_", "")),
    );
    let mut rows = vec![
        headings
            .iter()
            .map(|heading| heading.to_uppercase())
            .collect(),
    ];
    for row in &report.rows {
        rows.extend(money_rows(&row.key, &row.figures, &figures));
    }
    rows.extend(money_rows("Total", &report.total, &figures));
    if let Some(base) = report.base() {
        let in_base = |figure| {
            report
                .total
                .get(figure)
                .in_base
                .map_or("no rate".into(), |minor| base.number(minor))
        };
        rows.push(row("Total, converted", base.code(), &figures, in_base));
    }
    rows.push(row("Calls", "", &figures, |figure| {
        report.total.get(figure).calls.to_string()
    }));
    text += &format!("\n{}", output::table_of_figures(&rows, 2));
    for figure in figures {
        let unknown = report.total.get(figure).unknown_amounts;
        if unknown > 0 {
            text += &format!(
                "\nUnder {figure}, {} with no known amount.",
                output::count(unknown, "call")
            );
        }
    }
    text
}

/// One for each currency.
fn money_rows(key: &str, own: &Figures, figures: &[Figure]) -> Vec<Vec<String>> {
    let in_currency = |currency: Currency| {
        row(key, currency.code(), figures, |figure| {
            currency.number(own.get(figure).minor(currency))
        })
    };
    own.currencies().into_iter().map(in_currency).collect()
}

fn row(key: &str, unit: &str, figures: &[Figure], cell: impl Fn(Figure) -> String) -> Vec<String> {
    let cells = figures.iter().map(|figure| cell(*figure));
    [key.into(), unit.into()].into_iter().chain(cells).collect()
}
