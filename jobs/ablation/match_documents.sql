-- Matches the documents in the view `rows`, which has the published rows of the runs 'a' and 'b'.
-- Keys are hashes and aggregates are numbers, because DuckDB cannot spill string aggregates.

create table keyed_rows as
select
    position,
    run = 'a' as is_in_a,
    md5_number(concat_ws(chr(0), source, id)) as id_key,
    hash(origin)::uhugeint as origin_key,
    xor(id_key, 2 * origin_key + is_in_a::uhugeint) as document_key,
    tokens,
    text_bytes,
    -- hash() combines its arguments by XOR, so without the outer call swapped segments would cancel out.
    if(reason is null, hash(hash(segment, text_hash)), null) as segment_hash
from rows;

-- The segments of a cut document are one document. It is kept if any of them is.
create table documents as
select
    is_in_a,
    id_key,
    origin_key,
    document_key,
    min(position) as position,
    sum(tokens)::bigint as tokens,
    sum(text_bytes)::bigint as text_bytes,
    bit_xor(segment_hash) as text_hash
from keyed_rows
group by all;

-- An id identifies a document even if its file was renamed or edited. A repeated id needs the origin too.
create table repeated_ids as
select distinct id_key from documents group by is_in_a, id_key having count(*) > 1;

create view matchable_documents as
select documents.*, if(repeated_ids.id_key is null, id_key, xor(id_key, origin_key)) as match_key
from documents left join repeated_ids using (id_key);

create table pairs as
select
    case
        when b.text_hash is null then 'lost'
        when a.text_hash is null then 'gained'
        when a.text_hash <> b.text_hash then 'changed'
        else 'unchanged'
    end as change,
    match_key,
    a.document_key as key_a,
    b.document_key as key_b,
    if(a.text_hash is null, b.position, a.position) as kept_position,
    if(a.text_hash is null, a.position, b.position) as other_position,
    a.tokens as tokens_a,
    b.tokens as tokens_b,
    a.text_bytes as text_bytes_a,
    b.text_bytes as text_bytes_b
from (from matchable_documents where is_in_a) a
full join (from matchable_documents where not is_in_a) b using (match_key)
where a.text_hash is not null or b.text_hash is not null;

create table changes as
select
    pairs.*,
    kept.source,
    kept.domain,
    if(change = 'changed', null, coalesce(other.reason, 'not read')) as reason
from (from pairs where change <> 'unchanged') pairs
join rows kept on kept.position = kept_position
left join rows other on other.position = other_position;
