//! `lists`, as spreadsheets save them.

use crate::support::*;

const POLICY: &str = "
    lists: { blocked: { file: lists/blocked.csv, column: customer_id } }
    rules: [{ name: blocked, for: refund, when: call.customer in lists.blocked, effect: deny }]";
const FILE: &str = "policies/lists/blocked.csv";

fn app(list: &str) -> App {
    let app = App::new().with(POLICY);
    app.write(FILE, list);
    app
}

#[test]
fn a_list_as_spreadsheets_save_it_is_the_same_as_a_clean_one() {
    let app = app("customer_id\nc-1\nc-2\n");
    let checked = || app.run("policy check --json").json();
    let clean = checked();
    assert_eq!(clean["lists"]["blocked"], 2);
    for (kind, text) in [
        ("a BOM", "\u{feff}customer_id\nc-1\nc-2\n"),
        ("CRLF", "customer_id\r\nc-1\r\nc-2\r\n"),
        ("CR alone", "customer_id\rc-1\rc-2"),
        ("semicolons", "name;customer_id\nLee, Ann;c-1\nBo;c-2\n"),
        (
            "commas in quotes",
            "name,customer_id\n\"Lee; Ann, \"\"A\"\"\",c-1\n\"Two\nlines\",\"c-2\"\n",
        ),
        ("tabs", "customer_id\tname\nc-1\tAnn\nc-2\tBo\n"),
        (
            "blank rows",
            "\ncustomer_id,name\n\nc-1,Ann\n,\n  \n;;\nc-2,Bo\n\n\n",
        ),
        (
            "blank rows in one column",
            "customer_id\n\nc-1\n\"\"\n,,\nc-2\n",
        ),
        (
            "a title",
            "Blocked customers, March 2026\n\ncustomer_id\nc-1\nc-2\n",
        ),
        (
            "a padded title",
            "sep=;\nBlocked;;\n;;\nname;customer_id;\nAnn;c-1;\nBo;c-2;\n",
        ),
        (
            "stray spaces",
            " Customer_ID , name\n c-1\u{a0}, Ann\n \"c-2\" ,Bo\n",
        ),
        (
            "a space before a quote",
            "customer_id, note\nc-1, \"fraud, twice\"\nc-2, \"two\r\nlines\" \n",
        ),
        (
            "the column's name as a value",
            "customer_id,matched_on\nc-1,customer_id\nc-2,email\n",
        ),
        ("another order, and one twice", "customer_id\nc-2\nc-1\nc-2"),
        (
            "a row with no id",
            "customer_id,name\nc-1\n,Nobody\nc-2,Bo\n",
        ),
        (
            "all at once",
            "\u{feff}Blocked;\r\n;\r\n name ; customer_id \r\nAnn; c-1 \r\n;\r\nBo;c-2\r\n",
        ),
    ] {
        app.write(FILE, text);
        assert_eq!(checked()["hash"], clean["hash"], "{kind}");
    }
    app.write(FILE, "customer_id\nc-1\nc-3\n");
    assert_ne!(checked()["hash"], clean["hash"]);
    app.write(FILE, "customer_id\r\n");
    assert_eq!(checked()["lists"]["blocked"], 0);
}

#[test]
fn an_ambiguous_list_is_refused_with_its_cause_and_no_entry_is_quoted() {
    let app = app("");
    for (text, cause) in [
        (&b""[..], "no header with the column `customer_id`"),
        (b"c-secret\nc-2\n", "no header"),
        (b"Customer ID\nc-secret\n", "did you mean `Customer ID`?"),
        (
            b"customer_id,customer_id\nc-secret,c-2\n",
            "has the column twice",
        ),
        (
            b"customer_id\nc-1\n\ncustomer_id\nc-secret\n",
            "line 4 repeats the header",
        ),
        (
            b"name,customer_id\r\nAnn,c-1\r\nLee, Bo,c-secret\r\n",
            "line 3 has more cells",
        ),
        (b"customer_id\nc-secret;c-2\n", "line 2 has more cells"),
        (b"customer_id\nc-secret;\n", "more than one separator"),
        (
            b"customer_id;name\nc-secret,Ann\n",
            "line 2 has too few cells, or another separator",
        ),
        (
            b"customer_id,name\nc-1,\"Ann\nc-secret,Bo\n",
            "opens on line 2 is never closed",
        ),
        (
            b"customer_id,name\nc-1,\"Ann\nc-secret,Bo\nc-3,\"Cy\"\n",
            "opens on line 2 is never closed",
        ),
        (
            b"customer_id,note\nc-secret;fraud, twice\n",
            "another separator",
        ),
        (
            b"Column:,customer_id\ncustomer_id,name\nc-secret,Ann\n",
            "line 2 repeats the header",
        ),
        (b"customer_id,why\n,c-secret\n", "the column is empty"),
        (
            b"customer_id\nc-1\n#N/A\n",
            "line 3 is a spreadsheet's error",
        ),
        (b"customer_id\n#REF!\n", "a spreadsheet's error"),
        (b"customer_id\n'c-secret\n", "starts with its `'`"),
        (b"customer_id\n1.23457e+15\n", "a spreadsheet has dropped"),
        (b"customer_id\n=\"0042\"\n", "has a quote"),
        (b"customer_id\n1.23457E+15\n", "a spreadsheet has dropped"),
        (b"customer_id\nc-\xe9\n", "not UTF-8 at line 2"),
        (b"\xff\xfec\0u\0", "save it as UTF-8"),
    ] {
        app.write(FILE, text);
        let told = app.run("policy check").fails(cause);
        assert_has(&told, "blocked.csv");
        assert_lacks(&told, "secret");
    }
    app.write(FILE, "customer_id");
    app.edit_policy("lists.blocked,", "lists.blokced,");
    app.run("policy check").fails("did you mean `blocked`?");
}

#[test]
fn a_list_reloads_like_policy_and_a_bad_one_leaves_the_last_in_force() {
    let app = app("customer_id\n").start();
    let held = app.refund("o-1", 150).send().held();
    let hash = || app.get("/v1/policy").json["hash"].take();
    let before = hash();
    app.write(FILE, "customer_id\nc-1\n");
    until("the list is followed", || hash() != before);
    app.refund("o-2", 5).send().is(403, "denied");
    app.approve("lead", &held).ok();
    app.reaches(&held, "denied");

    std::fs::remove_file(app.path(FILE)).unwrap();
    until("the missing list is refused", || {
        !app.get("/v1/policy").json["error"].is_null()
    });
    app.refund("o-3", 5).send().is(403, "denied");
    assert_eq!(app.shop.count(), 0);

    app.write(FILE, "customer_id\nc-9\n");
    until("the mended list is taken", || {
        app.get("/v1/policy").json["error"].is_null()
    });
    app.refund("o-4", 5).send().ok();
}

#[test]
fn ids_match_exactly_but_for_numbers_and_the_case_of_addresses() {
    let app = app("customer_id\n1042\nAnn@Example.com\nc-A\n").start();
    for (index, (customer, is_blocked)) in [
        (json!(1042), true),
        (json!("ann@EXAMPLE.com"), true),
        (json!("c-A"), true),
        (json!("c-a"), false),
        (json!("01042"), false),
        (json!(null), false),
    ]
    .into_iter()
    .enumerate()
    {
        let order = format!("o-{index}");
        app.shop.order(&order, "customer", customer.clone());
        assert_eq!(
            app.refund(&order, 5).send().code() == "denied",
            is_blocked,
            "{customer}"
        );
    }
    assert_eq!(app.shop.count(), 3);
}

#[test]
fn a_list_is_stored_sealed_and_exported_only_by_its_hash() {
    let app = app("customer_id\nc-1\nprivate-customer\n").start();
    let denied = app.refund("o-1", 5).send().is(403, "denied").id();
    app.write(FILE, "customer_id\n");
    app.load();
    let trace = app.run(&format!("policy explain {denied}")).ok();
    assert_has(&trace, "is true (lists.blocked = a list of 2");

    app.export("out");
    let policies = app.path("out/policies").read_dir().unwrap();
    let bundles: String = policies
        .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap())
        .collect();
    assert_has(&bundles, "(lists)");
    let shown = app.get("/v1/policy").body;
    for text in [
        trace,
        bundles,
        shown,
        app.read("out/details.jsonl"),
        app.at_rest(),
    ] {
        assert_lacks(&text, "private-customer");
    }
}

#[test]
fn a_customer_who_leaves_a_list_brings_their_refunds_into_the_limit() {
    let app = App::new().with(
        "lists: { vip: { file: vip.csv, column: id } }
limits: [{ name: l, for: refund, when: '!(call.customer in lists.vip)', per: call.customer, window: 24h, total: 100 USD, effect: deny }]",
    );
    app.write("policies/vip.csv", "id\nc-1\n");
    let app = app.start();
    app.refund("o-1", 90).send().ok();
    app.refund("o-2", 90).send().ok();
    app.write("policies/vip.csv", "id\n");
    app.load();
    app.refund("o-3", 5).send().is(403, "limit_exceeded");
    assert_eq!(app.shop.count(), 2);
}
