-- A small shop, for the demo and for the examples in the README and the quick start.
CREATE TABLE customers (
    id    int AUTO_INCREMENT PRIMARY KEY,
    name  varchar(60) NOT NULL,
    email varchar(80) NOT NULL UNIQUE
);
CREATE TABLE orders (
    id          bigint AUTO_INCREMENT PRIMARY KEY,
    customer_id int NOT NULL,
    status      enum('new', 'paid', 'shipped') NOT NULL DEFAULT 'new',
    amount      decimal(10,2) NOT NULL,
    updated_at  datetime(6) NOT NULL DEFAULT current_timestamp(6) ON UPDATE current_timestamp(6),
    INDEX (updated_at)
);
CREATE TABLE page_views (
    path    varchar(80) NOT NULL,
    seen_at datetime NOT NULL DEFAULT current_timestamp,
    INDEX (seen_at)
);

INSERT INTO customers (name, email) VALUES
    ('Café Zoë', 'cafe@example.com'), ('North Books', 'books@example.com'), ('青葉 Tea', 'tea@example.com');
INSERT INTO orders (customer_id, status, amount, updated_at) VALUES
    (1, 'shipped', 19.90, '2025-03-01 09:12:41'), (2, 'paid', 240.00, '2025-03-02 14:03:07'), (1, 'new', 7.25, '2025-03-03 08:30:55');
INSERT INTO page_views VALUES
    ('/', '2025-03-03 08:29:01'), ('/tea', '2025-03-03 08:29:40'), ('/tea', '2025-03-03 08:29:40');
