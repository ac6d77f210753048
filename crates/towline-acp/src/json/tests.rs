use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;

fn canonical(text: &str) -> Option<String> {
    JsonBuf::parse(text).map(|json| json.as_str().to_owned())
}

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "(?s).{0,24}".prop_map(Value::from),
        r#"[\x00-\x1f"\\/,:\]\[}{a]{0,24}"#.prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 6, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            prop::collection::btree_map("[a-z]{0,9}", inner, 0..6).prop_map(Value::from_iter),
        ]
    })
}

fn read_back(json: Json<'_>) -> Value {
    match json.str() {
        Some(text) => text.into(),
        None if json.is_array() => json.items().map(read_back).collect(),
        None if json.is_object() => {
            json.members().map(|(key, _)| (key, read_back(json.get(key)))).collect()
        }
        None => serde_json::from_str(json.raw()).unwrap(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 2000,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn agrees_with_serde_json_on_every_value(value in any_value()) {
        let json = JsonBuf::parse(&format!("{value:#}")).unwrap();
        prop_assert_eq!(json.as_str(), value.to_string());
        let mut indented = Vec::new();
 json.json().write_indented(0, &mut indented);
 prop_assert_eq!(String::from_utf8(indented).unwrap(), format!("{value:#}"));
        prop_assert_eq!(read_back(json.json()), value);
    }

    #[test]
    fn agrees_with_serde_json_on_what_is_valid(
        text in r#"([\[\]{},: "]|"a"|"é|true|nul|null|-|0|12|\.|e|\\n|\\u00e9|\\u0|\\x){0,9}"#,
    ) {
        let valid = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        prop_assert_eq!(canonical(&text).is_some(), valid, "{}", text);
    }
}

#[test]
fn writes_numbers_and_escapes_as_javascript_does() {
    let given = r#"[1.50, 1e3, 1e21, -0.0, 1e999, 18446744073709551617, "\u00E9\/\u001F\u000a\ud83d\ude80"]"#;
    let wanted = r#"[1.5,1000,1e+21,0,null,18446744073709551617,"é/\u001f\n🚀"]"#;
    assert_eq!(canonical(given).unwrap(), wanted);
}

#[test]
fn repairs_broken_surrogates_and_raw_controls() {
    let repaired = canonical("\"\\ud83d \\ude80 \\ud83d\\ud83d\\ude80 \t \\ud83d\"").unwrap();
    assert_eq!(repaired, "\"\u{fffd} \u{fffd} \u{fffd}🚀 \\t \u{fffd}\"");
}

#[test]
fn items_are_taken_out_of_an_object_within_another() {
    let outer = r#"{"inner":{"a":{"list":[0]},"list":[1,"],",[{}],null],"z":["}"]},"next":[]}"#;
    let outer = JsonBuf::parse(outer).unwrap();
    let (items, rest) = outer.json().get("inner").take_items("list").unwrap();
    let items: Vec<_> = items.iter().map(JsonBuf::as_str).collect();
    assert_eq!(items, ["1", r#""],""#, "[{}]", "null"]);
    assert_eq!(rest.as_str(), r#"{"a":{"list":[0]},"list":[],"z":["}"]}"#);
    assert_eq!(outer.json().take_items("next"), Some((Vec::new(), outer.clone())));
    assert_eq!(outer.json().take_items("inner"), None);
}

#[test]
fn depth_costs_no_stack() {
    let nested = format!("{}1{}", r#"{"a":["#.repeat(100_000), "]}".repeat(100_000));
    let json = JsonBuf::parse(&format!(r#"{{"deep":{nested},"after":2}}"#)).unwrap();
    assert_eq!(json.json().get("after").number(), Some(2));
    assert_eq!(json.json().get("deep").decode::<Value>(), None);
    assert_eq!(canonical(&nested.replacen("1]}", "1}]", 1)), None);
}
