// The shape of /status.json, which ../status.rs writes. What is not known is null.

type Child = Node | string;
type Outcome = "mirrored" | "filtered" | "dead_letters";
type Measure = Outcome | "live_p50" | "live_p99" | "mirror_p50" | "mirror_p99";
type Sample = { at_ms: number } & Record<Measure, number | null>;

interface Status {
  name: string;
  version: string;
  commit: string;
  guarantee: string;
  topology_file: string;
  source_brokers: string;
  target_brokers: string | null;
  accept_gaps: string[];
  started_at_ms: number;
  now_ms: number;
  not_ready: string | null;
  kafka_error: string | null;
  registry_error: string | null;
  migration: Migration | null;
  migration_error: string | null;
  topics: Topic[];
  unavailable_topics: Stop[];
  partitions: Partition[];
  recent_dead_letters: Letter[];
  recent_seconds: number;
  history: Sample[];
  latency_buckets: number[];
  example: { topic: string; text: string }[] | null;
}

interface Migration {
  at_ms: number;
  notes: string[];
  summary: {
    topics: number;
    stages: Record<string, number>;
    lag: number | null;
    eta_seconds: number | null;
    open_dead_letters: number | null;
  };
  topics: Progress[];
  groups: Group[] | null;
  has_all_groups: boolean;
  accept_gaps: string[] | null;
}

interface Progress {
  topic: string;
  mirror: string | null;
  stage: string | null;
  halted: boolean;
  settled: number | null;
  copied: number | null;
  lag: number | null;
  eta_seconds: number | null;
  groups: number | null;
  groups_moved: number | null;
  open_dead_letters: number | null;
  open_dead_letters_by_reason: Record<string, number>;
  audit: { at_ms: number | null } | null;
  trouble: string | null;
  to_decide: string | null;
  next: string;
}

interface Group {
  group: string;
  to_group: string;
  place: string;
  topics: string[];
  members: number | null;
  lag: number | null;
  synced: boolean;
}

interface Topic extends Record<Outcome, number> {
  source: string;
  mirror: string;
  dead_letter_topic: string;
  dead_letters_by_reason: Record<string, number>;
  recent: Record<Outcome, number> & { id_found_in: Record<string, number> };
}

interface Stop {
  topic: string;
  partition?: number;
  cause: string | null;
  detail: string | null;
  accept_gaps?: string | null;
}

interface Partition extends Stop {
  partition: number;
  state: "running" | "paused" | "halted";
  backfill: boolean;
  offset: number | null;
  lag_records: number | null;
  lag_seconds: number | null;
}

interface Letter {
  at_ms: number;
  topic: string;
  partition: number;
  offset: number;
  reason: string;
  message: string;
}

interface Column<Row> {
  heading: string;
  cell: (row: Row) => Child | Child[];
  /** What the column sorts by. Without it, the column does not sort. */
  key?: (row: Row) => string | number | null;
  isNumber?: boolean;
}
